/** How a program differs from another: in plain facts, in decisions and line by line. */

import { speedup } from '../format';
import type { Trial } from '../protocol';
import { useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { diffLines, Nest } from '../ui/nest';
import { Outcome, TrialLink } from '../ui/panel';
import type { Subject } from './panel';

type Named = { name: string; value: string; help?: string };

/** Two lists of named values side by side, keeping the rows where they differ. */
export function Contrast(props: { trial: Trial; other: Trial; ours: Named[]; theirs: Named[] }) {
  const { trial, other, ours, theirs } = props;
  const value = (list: Named[], name: string) =>
    list.find((each) => each.name === name)?.value ?? '–';
  const rows = [...new Map([...ours, ...theirs].map((each) => [each.name, each.help]))];
  return (
    <>
      <p class="ax-padded">
        {trial.latency && other.latency ? (
          <>
            <b>{speedup(trial.latency, other.latency)}</b> than
          </>
        ) : (
          'Beside'
        )}{' '}
        <TrialLink number={other.number} />. What differs:
      </p>
      <table class="ax-grid ax-contrast">
        <thead>
          <tr>
            <th />
            <th>#{other.number}</th>
            <th>#{trial.number}</th>
          </tr>
        </thead>
        <tbody>
          <tr>
            <td>latency</td>
            <td>
              <Outcome trial={other} />
            </td>
            <td>
              <Outcome trial={trial} />
            </td>
          </tr>
          {rows
            .filter(([name]) => value(ours, name) !== value(theirs, name))
            .map(([name, help]) => (
              <tr key={name} title={help}>
                <td>{name}</td>
                <td>{value(theirs, name)}</td>
                <td>{value(ours, name)}</td>
              </tr>
            ))}
        </tbody>
      </table>
    </>
  );
}

export function DiffView({ trial, program }: Subject) {
  const store = useStore();
  const other = store.trial(store.pinned.value) ?? trial;
  return (
    <Answered answer={useAnswer('program', { trial: other.number })}>
      {(pinned) => {
        // Decisions of different sketches answer different questions.
        const listed = (each: typeof program) =>
          other.sketch === trial.sketch || each.missing
            ? [...each.decisions, ...each.facts]
            : each.facts;
        return (
          <div class="ax-scroll">
            <div class="ax-split">
              <div>
                <Contrast
                  trial={trial}
                  other={other}
                  ours={listed(program)}
                  theirs={listed(pinned)}
                />
              </div>
              <Nest lines={diffLines(pinned.lines, program.lines)} />
            </div>
          </div>
        );
      }}
    </Answered>
  );
}
