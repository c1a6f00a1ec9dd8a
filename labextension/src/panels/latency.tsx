/** Measured latency: every trial over time, the best so far, baselines and other runs. */

import { useState } from 'preact/hooks';
import { digits, extent, seconds, whole } from '../format';
import type { Baseline, Rival, Task, Trial } from '../protocol';
import { isLive, isTimed, useStore } from '../store';
import { Empty, useAnswer } from '../ui/answer';
import { Legend, Level, type Plot, padded, type Range } from '../ui/chart';
import { Button, IconButton, Panel, useTabs } from '../ui/panel';
import { Scatter } from '../ui/scatter';
import { RooflineView } from './roofline';
import { SizesView } from './sizes';

const STRIP = 18;
const FAR_ABOVE = 3;
/** Among more points than this, a name finds no free place anyway. */
const MOST_AVOIDED = 2000;
const RIVAL_COLOURS = ['#d6409f', '#12a594', '#ad7f58'];

export function LatencyPanel() {
  const store = useStore();
  const { tabs, View } = useTabs({
    History: HistoryView,
    Sizes: !!store.task.value?.sizes.length && SizesView,
    Roofline: RooflineView,
    Compare: store.can('compare') && CompareView,
  });
  return (
    <Panel name="Measured latency" area="latency" tools={tabs}>
      <View />
    </Panel>
  );
}

const caption = (line: Baseline) =>
  `${line.name} ${line.atLeast ? '> ' : ''}${seconds(line.seconds)}`;

function staircase(plot: Plot, steps: Range[], end: number): string {
  const path = steps.map(([x, y], index) =>
    index ? `H${plot.x(x)}V${plot.y(y)}` : `M${plot.x(x)} ${plot.y(y)}`,
  );
  return steps.length ? `${path.join('')}H${plot.x(end)}` : '';
}

/** Points along a staircase, close enough that no name fits between two. */
function dotted(plot: Plot, steps: Range[], end: number): Range[] {
  return steps.flatMap(([x, y], index) => {
    const [from, to] = [plot.x(x), plot.x(steps[index + 1]?.[0] ?? end)];
    const length = Math.max(0, Math.ceil((to - from) / 30)) + 1;
    return Array.from({ length }, (_, at): Range => [Math.min(to, from + 30 * at), plot.y(y)]);
  });
}

/** The other run's curve for this task: the one of the same name, or its only one. */
function curveFor(rival: Rival, task: Task) {
  const same = rival.tasks.find(({ name }) => name === task.name);
  return (same ?? (rival.tasks.length === 1 ? rival.tasks[0] : undefined))?.curve ?? [];
}

function HistoryView() {
  const store = useStore();
  const [wantsTrials, setWantsTrials] = useState(false);
  const [run, task, all, shown] = [
    store.run.value,
    store.task.value,
    store.taskTrials.value,
    store.shown.value,
  ];
  if (!run || !task || !shown.length) {
    const searching = run?.state === 'running' || store.time.value !== null;
    return (
      <Empty>
        {searching
          ? 'Building the first programs. Each one measured becomes a point here.'
          : 'No program has been measured.'}
      </Empty>
    );
  }
  const byTrial = wantsTrials || !run.timed;
  const along = (trial: Trial) => (byTrial ? trial.number : trial.at);
  const rivals = [...run.rivals, ...store.rivals.value].map((rival, index) => ({
    name: rival.name,
    colour: RIVAL_COLOURS[index % RIVAL_COLOURS.length],
    steps: curveFor(rival, task).map(
      (step): Range => [byTrial ? step.count : step.at, step.seconds],
    ),
  }));
  const rivalSteps = rivals.flatMap(({ steps }) => steps);

  const timed = shown.filter(isTimed);
  const bests = store.past(task.bests);
  const lines = store.baselines.value;
  const [lowest, highest] = extent([
    ...timed.map((trial) => trial.latency),
    ...lines.filter((line) => !line.untuned).map((line) => line.seconds),
    ...rivalSteps.map((step) => step[1]),
  ]);
  // An untuned program far above all else would squeeze the trials into a sliver.
  const ceiling = Math.max(FAR_ABOVE * highest, padded([lowest, highest], true)[1]);
  const offScale = lines.filter((line) => line.seconds > ceiling);
  const baselines = lines.filter((line) => !offScale.includes(line));
  const latencies = [lowest, highest, ...baselines.map((line) => line.seconds)].filter(
    Number.isFinite,
  );

  const end = extent([
    along(all[all.length - 1]),
    byTrial ? 0 : (task.bests.at(-1)?.at ?? 0),
    ...rivalSteps.map((step) => step[0]),
  ])[1];
  // A task whose first round came late starts at its first trial.
  const first =
    rivals.length || run.tasks.length === 1 || along(all[0]) < end / 2 ? 0 : along(all[0]);
  const slack = (end - first || 1) * 0.02;
  const live = isLive(run);
  const planned = (live && (byTrial ? run.budget.trials : run.budget.seconds)) || 0;

  // A best is drawn at its trial's time, but never under a later best that has beaten it.
  const levels = bests.map((best) => store.trial(best.trial)?.latency ?? best.seconds);
  for (let at = levels.length - 2; at >= 0; at--) levels[at] = Math.max(levels[at], levels[at + 1]);
  const records: Range[] = [];
  for (const [at, best] of bests.entries())
    records.push([Math.max(records.at(-1)?.[0] ?? 0, byTrial ? best.trial : best.at), levels[at]]);
  const reached = Math.max(
    records.at(-1)?.[0] ?? 0,
    shown.length ? along(shown[shown.length - 1]) : 0,
  );
  const crowd = timed.length > MOST_AVOIDED ? [] : timed;
  const strip = timed.length < shown.length ? STRIP : 0;

  return (
    <div class="ax-fill">
      <Scatter
        x={{
          label: byTrial ? 'trial number' : 'search time (s)',
          domain: [first - slack, Math.max(end + slack, Math.min(planned, end * 4))],
          whole: byTrial,
          format: byTrial ? whole : digits,
        }}
        y={{
          label: 'latency',
          log: true,
          format: seconds,
          domain: padded(latencies.length ? extent(latencies) : [1e-3, 1], true),
        }}
        strip={strip}
        trials={shown}
        locate={(trial, plot) => [
          plot.x(along(trial)),
          trial.latency === null ? STRIP / 2 + 3 : plot.y(trial.latency),
        ]}
      >
        {(plot) => (
          <>
            {strip > 0 && (
              <g class="ax-strip">
                <rect
                  x={plot.left}
                  y={4}
                  width={plot.right - plot.left}
                  height={STRIP - 2}
                  rx={3}
                />
                <text x={plot.left + 4} y={STRIP - 2.5}>
                  failed
                </text>
              </g>
            )}
            {baselines.map((line) => (
              <Level
                key={line.name}
                plot={plot}
                value={line.seconds}
                name={caption(line)}
                below={!line.untuned}
                marks={[
                  ...crowd.map((trial): Range => [plot.x(along(trial)), plot.y(trial.latency)]),
                  ...dotted(plot, records, reached),
                ]}
              />
            ))}
            {offScale.map((line) => (
              <text key={line.name} x={plot.left + 4} y={plot.top + 3}>
                ↑ {caption(line)}
              </text>
            ))}
            {rivals.map(({ name, colour, steps }) => (
              <path
                key={name}
                class="ax-curve ax-rival"
                stroke={colour}
                d={staircase(plot, steps, steps.at(-1)?.[0] ?? 0)}
              />
            ))}
            <path class="ax-curve ax-record" d={staircase(plot, records, reached)} />
          </>
        )}
      </Scatter>
      {run.timed && (
        <button
          type="button"
          class="ax-link ax-axis-switch"
          onClick={() => setWantsTrials(!byTrial)}
        >
          by {byTrial ? 'time' : 'trial'}
        </button>
      )}
      {rivals.length > 0 && (
        <p class="ax-caption">
          <Legend
            items={[
              { name: 'this run', colour: 'var(--ax-text)' },
              ...rivals.map(({ name, colour, steps }) => ({
                colour,
                name: steps.length ? name : `${name} (lacks this task)`,
              })),
            ]}
          />
        </p>
      )}
    </div>
  );
}

function CompareView() {
  const store = useStore();
  const { rivals } = store;
  const [path, setPath] = useState('');
  const [problem, setProblem] = useState('');
  const neighbours = useAnswer('neighbours', {}).value ?? [];
  const list = `ax-runs-${store.run.value?.id}`;
  const add = async () => {
    try {
      const rival = await store.ask('compare', { path });
      rivals.value = [...rivals.value.filter(({ name }) => name !== rival.name), rival];
      setPath('');
      setProblem('');
    } catch (error) {
      setProblem((error as Error).message);
    }
  };
  return (
    <>
      <div class="ax-bar">
        <input
          class="ax-grow"
          list={list}
          aria-label="Run to compare with"
          placeholder={
            neighbours.length ? `Another run, such as ${neighbours[0]}` : 'Path of another run file'
          }
          value={path}
          onInput={(event) => setPath(event.currentTarget.value)}
          onKeyDown={(event) => event.key === 'Enter' && path && add()}
        />
        <datalist id={list}>
          {neighbours.map((name) => (
            <option key={name} value={name} />
          ))}
        </datalist>
        <Button disabled={!path} onClick={add}>
          Add
        </Button>
        {rivals.value.length > 0 && (
          <IconButton
            icon="close"
            label="Remove the other runs"
            onClick={() => {
              rivals.value = [];
              setProblem('');
            }}
          />
        )}
      </div>
      {problem && (
        <p class="ax-caption ax-bad ax-refusal" role="alert">
          {problem}
        </p>
      )}
      <HistoryView />
    </>
  );
}
