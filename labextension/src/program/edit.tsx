/** Edit: change a decision, see the prediction at once, and measure the result. */

import { useEffect, useState } from 'preact/hooks';
import { score } from '../format';
import type { Changes, Subject } from '../protocol';
import { isLive, useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { diffLines, Nest } from '../ui/nest';
import { Button } from '../ui/panel';

export function EditView(subject: Subject) {
  return <Editor key={subject.trial.number} {...subject} />;
}

function Editor({ trial, program }: Subject) {
  const store = useStore();
  const [changes, setChanges] = useState<Changes>([]);
  const [submitted, setMeasuring] = useState(false);
  const [result, setResult] = useState<number | undefined>();
  const run = store.run.value;
  const dropped = submitted && result !== undefined && !isLive(run);
  const measuring = submitted && !dropped;
  const waiting = run?.state === 'paused' && result !== undefined ? 'Paused' : 'Measuring…';
  useEffect(() => {
    if (!dropped || arrived) return;
    setMeasuring(false);
    store.problem.value = 'The search ended before the edit was measured.';
  }, [dropped]);
  const answer = useAnswer('edit', { trial: trial.number, changes });

  const measure = async () => {
    setResult(undefined);
    setMeasuring(true);
    const number = await store.command('measure', { trial: trial.number, changes });
    setResult(number);
    setMeasuring(number !== undefined);
  };
  const arrived =
    result === undefined
      ? undefined
      : store.trials.value.slice(result).find(({ origin }) => origin === 'edited');
  useEffect(() => {
    if (!arrived) return;
    setMeasuring(false);
    store.time.value = null;
    store.pinned.value = trial.number;
    store.pick(arrived.number);
  }, [arrived]);

  const change = (id: string, value: string) => {
    store.pick(trial.number); // so that a new best does not take its place midway
    setChanges([...changes, [id, value]]);
  };
  return (
    <Answered answer={answer}>
      {({ knobs, lines, before, predicted, problem }) => (
        <>
          <div class="ax-bar">
            <output class="ax-grow">
              {problem ? (
                <span class="ax-bad">{problem}</span>
              ) : !changes.length ? (
                'Change a decision to see what the model expects.'
              ) : predicted === null ? (
                'There is no model to ask yet.'
              ) : (
                <>
                  The model now predicts {score(before)} → <b>{score(predicted)}</b>
                </>
              )}
            </output>
            <Button disabled={!changes.length || measuring} onClick={() => setChanges([])}>
              Reset
            </Button>
            {store.can('measure') ? (
              <Button
                primary
                disabled={!changes.length || !!problem || measuring || answer.stale}
                onClick={measure}
              >
                {measuring ? waiting : 'Measure'}
              </Button>
            ) : (
              <span class="ax-faint" title={store.connection.readOnly}>
                cannot measure here
              </span>
            )}
          </div>
          <div class="ax-scroll">
            <div class="ax-split">
              <div class="ax-knobs ax-padded">
                {[...Map.groupBy(knobs, (knob) => knob.group)].map(([group, members]) => (
                  <div key={group}>
                    <span class="ax-faint">{group}</span>
                    <span>
                      {members.map(({ id, name, value, options }) => (
                        <select
                          key={id}
                          aria-label={name}
                          title={name}
                          value={value}
                          disabled={options.length < 2}
                          onChange={(event) => change(id, event.currentTarget.value)}
                        >
                          {options.map((option) => (
                            <option key={option} value={option}>
                              {option}
                            </option>
                          ))}
                        </select>
                      ))}
                    </span>
                  </div>
                ))}
                {!knobs.length && <p class="ax-faint">This program has no decisions to change.</p>}
              </div>
              <Nest lines={lines.length ? diffLines(program.lines, lines) : []} />
            </div>
          </div>
        </>
      )}
    </Answered>
  );
}
