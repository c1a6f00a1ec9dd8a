/** Cost model: can it be trusted, and what did it let through? */

import { useState } from 'preact/hooks';
import { count, extent, percent, whole } from '../format';
import type { Round } from '../protocol';
import { isTimed, useStore } from '../store';
import { Empty, useAnswer } from '../ui/answer';
import { Chart, Legend, Level, type Plot, padded, polyline, type Range } from '../ui/chart';
import { Panel, useTabs } from '../ui/panel';
import { Scatter } from '../ui/scatter';

interface Props {
  rounds: Round[];
}

export function ModelPanel() {
  const store = useStore();
  const task = store.task.value;
  const answer = useAnswer('rounds', task ? { task: store.taskIndex.value } : null, task?.revision);
  const rounds = (answer.value ?? []).filter((round) => round.at <= store.now.value);
  const { tabs, View } = useTabs<Props>({ Fit, Accuracy, Evolution, Funnel });
  return (
    <Panel name="Cost model" area="model" tools={tabs}>
      <View rounds={rounds} />
    </Panel>
  );
}

function Verdict({ rounds }: Props) {
  const judged = rounds.findLast((round) => round.running !== null);
  if (judged?.running == null)
    return <p class="ax-caption">Too few predictions differ enough to judge the model yet.</p>;
  const { running: accuracy, estimate, ranker } = judged;
  const verdict = accuracy >= 0.75 ? 'Good' : accuracy >= 0.6 ? 'Useful' : 'Weak';
  return (
    <p
      class="ax-caption"
      title="Of the pairs of recent programs whose speeds are at least 20% apart, the share that it put in the right order before they were measured. Guessing gets 50%."
    >
      <b>{verdict}:</b> {ranker === 'estimate' ? 'the estimate' : 'the model'} orders{' '}
      <b>{percent(accuracy)}</b> of unequal pairs right.{' '}
      {estimate !== null && (
        <span class="ax-unbroken">The estimate alone: {percent(estimate)}.</span>
      )}
    </p>
  );
}

function Fit({ rounds }: Props) {
  const store = useStore();
  const timed = store.shown.value.filter(isTimed);
  const trials = timed.filter((trial) => trial.predicted !== null);
  const queue = store.time.value === null ? (store.task.value?.waiting ?? []) : [];
  const waiting = queue.filter((candidate) => candidate.predicted !== null);
  if (!trials.length && !waiting.length) {
    const searching = store.run.value?.state === 'running' || store.time.value !== null;
    return (
      <Empty>
        {searching
          ? 'No prediction has been measured yet.'
          : 'No predictions are recorded for these trials.'}
      </Empty>
    );
  }
  const best = store.best.value?.seconds ?? 0;
  const top = Math.max(1, extent(trials.map((trial) => best / trial.latency))[1]);
  const scores = [...trials, ...waiting].map((candidate) => candidate.predicted as number);
  return (
    <>
      <Scatter
        x={{
          label: 'predicted score (higher is faster)',
          domain: padded(extent([0, 1, ...scores])),
        }}
        y={{ label: 'measured speed', domain: [0, 1.06 * top], format: percent }}
        trials={trials}
        locate={(trial, plot) => [
          plot.x(trial.predicted as number),
          plot.y(best / (trial.latency as number)),
        ]}
      >
        {(plot) => (
          <g class="ax-level">
            <line x1={plot.x(0)} y1={plot.y(0)} x2={plot.x(1)} y2={plot.y(1)} />
            {waiting.map(({ sketch, predicted }, index) => (
              <path
                key={index}
                class="ax-cross"
                stroke={store.sketch(sketch).colour}
                d={`M${plot.x(predicted as number)} ${plot.bottom}v-9`}
              />
            ))}
            {waiting.length > 0 && (
              <text x={plot.right} y={plot.bottom - 13} text-anchor="end">
                {waiting.length} waiting
              </text>
            )}
          </g>
        )}
      </Scatter>
      <Verdict rounds={rounds} />
    </>
  );
}

function Series(props: { plot: Plot; points: Range[]; colour: string }) {
  const { plot, points, colour } = props;
  return (
    <g style={{ color: colour }}>
      <path class="ax-curve" stroke="currentColor" d={polyline(plot, points)} />
      {points.length < 60 &&
        points.map(([x, y]) => (
          <circle key={x} cx={plot.x(x)} cy={plot.y(y)} r={2.5} fill="currentColor" />
        ))}
    </g>
  );
}

const MEASURES = [
  { key: 'recall', name: 'recall of the fastest quarter', colour: 'var(--ax-second)' },
  { key: 'pairwise', name: 'pairs in order, if 20% apart', colour: 'var(--ax-accent)' },
] as const;

function Accuracy({ rounds }: Props) {
  const judged = rounds.filter((round) => round.recall !== null);
  if (!judged.length)
    return (
      <Empty>
        Accuracy appears after the first round that was predicted before it was measured.
      </Empty>
    );
  return (
    <>
      <Chart
        x={{
          label: 'round',
          whole: true,
          format: whole,
          domain: padded(extent(judged.map(({ round }) => round))),
        }}
        y={{ label: 'correct (%)', domain: [0, 1.04], format: percent }}
      >
        {(plot) => (
          <>
            <Level plot={plot} value={0.5} name="" />
            {MEASURES.map(({ key, colour }) => (
              <Series
                key={key}
                plot={plot}
                colour={colour}
                points={judged
                  .filter((round) => round[key] !== null)
                  .map((round) => [round.round, round[key] as number])}
              />
            ))}
          </>
        )}
      </Chart>
      <p class="ax-caption">
        <Legend items={MEASURES.toReversed()} />{' '}
        <span class="ax-unbroken">Dashed: chance, for pairs.</span>
      </p>
    </>
  );
}

const SCORES = [
  { key: 'best', name: 'best', colour: 'var(--ax-accent)' },
  { key: 'median', name: 'median', colour: 'var(--ax-second)' },
] as const;

function Evolution({ rounds }: Props) {
  const [wanted, setWanted] = useState(Infinity);
  const evolved = rounds.filter((round) => round.generations.length > 0);
  if (!evolved.length) return <Empty>No round has evolved a population.</Empty>;
  const index = Math.min(wanted, evolved.length - 1);
  const { round, generations } = evolved[index];
  return (
    <>
      <Chart
        x={{ label: 'generation', whole: true, domain: padded([0, generations.length - 1]) }}
        y={{
          label: 'predicted score',
          domain: padded(extent([0, ...generations.flatMap(({ best, median }) => [best, median])])),
        }}
      >
        {(plot) =>
          SCORES.map(({ key, colour }) => (
            <Series
              key={key}
              plot={plot}
              colour={colour}
              points={generations.map((scores, number) => [number, scores[key]])}
            />
          ))
        }
      </Chart>
      <div class="ax-bar ax-caption">
        <Legend items={[...SCORES]} />
        <input
          type="range"
          class="ax-grow"
          aria-label="Round"
          max={evolved.length - 1}
          value={index}
          onInput={(event) => setWanted(event.currentTarget.valueAsNumber)}
        />
        round {round}
      </div>
    </>
  );
}

const STAGES: Record<string, string> = {
  sampled: 'Drawn at random from the sketches',
  rejected: 'Found invalid before any build',
  ranked: 'Given a score: the samples, and all that evolution and descent made of them',
  measured: 'Built, checked and timed',
};

function Funnel({ rounds }: Props) {
  const total = (pick: (round: Round) => number) =>
    rounds.reduce((sum, round) => sum + pick(round), 0);
  const reasons = new Map<string, number>();
  for (const round of rounds)
    for (const [reason, times] of Object.entries(round.rejected))
      reasons.set(reason, (reasons.get(reason) ?? 0) + times);
  const stages = Object.entries({
    sampled: total((round) => round.sampled),
    rejected: [...reasons.values()].reduce((sum, times) => sum + times, 0),
    ranked: total((round) => round.ranked),
    measured: total((round) => round.measured),
  });
  const most = Math.max(...stages.map(([, programs]) => programs));
  if (!most) return <Empty>No round of sampling is recorded.</Empty>;
  return (
    <div class="ax-scroll ax-padded">
      <div class="ax-bars">
        {stages.map(([name, programs]) => (
          <div key={name} title={STAGES[name]}>
            <span>{name}</span>
            <span>
              <i
                class={name === 'rejected' ? 'ax-against' : ''}
                style={{ width: `${(100 * programs) / most}%` }}
              />
            </span>
            <span>{whole(programs)}</span>
          </div>
        ))}
      </div>
      <p class="ax-faint">
        Programs over {count(rounds.length, 'round')}; offspring are ranked too.{' '}
        {reasons.size ? 'Rejected because:' : 'None was rejected.'}
      </p>
      {[...reasons]
        .sort((a, b) => b[1] - a[1])
        .map(([reason, times]) => (
          <p key={reason}>
            <b>{whole(times)}×</b> {reason}
          </p>
        ))}
    </div>
  );
}
