/** The best program under this machine's two ceilings: arithmetic and memory bandwidth. */

import { digits, extent, percent } from '../format';
import { useStore } from '../store';
import { Answered, Empty, useAnswer } from '../ui/answer';
import { Chart, padded, polyline } from '../ui/chart';

export function RooflineView() {
  const store = useStore();
  const [task, best] = [store.task.value, store.best.value];
  const unknown = store.time.value !== null && !store.peaks.value;
  const wanted = task && best && !unknown ? { task: store.taskIndex.value } : null;
  const answer = useAnswer('roofline', wanted, `${task?.peaks.length} ${store.run.value?.state}`);
  if (!task || !best)
    return <Empty>The best program appears on the roofline once one has been measured.</Empty>;
  if (unknown) return <Empty>The machine's peaks had not been measured yet.</Empty>;
  const marks = [
    {
      name: `best #${best.trial}`,
      seconds: best.seconds,
      colour: store.sketch(store.trial(best.trial)?.sketch ?? -1).colour,
    },
    ...store.baselines.value.map((line) => ({ ...line, colour: 'var(--ax-soft)' })),
  ].map((mark) => ({ ...mark, gflops: (task.flops ?? 0) / mark.seconds / 1e9 }));
  return (
    <Answered answer={answer} waiting="Measuring this machine's peaks…">
      {(latest) => {
        const { peak, unit, bandwidth, intensity } = { ...latest, ...store.peaks.value };
        const ridge = peak / bandwidth;
        const [from, to] = [Math.min(ridge, intensity) / 12, Math.max(ridge, intensity) * 12];
        const roof = Math.min(peak, bandwidth * intensity);
        const [low, high] = extent([
          peak * 2,
          marks[0].gflops * 2,
          from * bandwidth,
          ...marks.map((mark) => mark.gflops),
        ]);
        return (
          <>
            <Chart
              x={{ label: 'arithmetic intensity (FLOP/byte)', log: true, domain: [from, to] }}
              y={{ label: 'GFLOP/s', log: true, domain: padded([low, high], true) }}
            >
              {(plot) => (
                <>
                  <path
                    class="ax-curve ax-record"
                    d={polyline(plot, [
                      [from, from * bandwidth],
                      [ridge, peak],
                      [to, peak],
                    ])}
                  />
                  <text class="ax-label" x={plot.left + 6} y={plot.y(peak) - 9}>
                    {digits(peak)} GFLOP/s{unit === 'float32' ? '' : ` with ${unit}`} ·{' '}
                    {digits(bandwidth)} GB/s
                  </text>
                  <g class="ax-level">
                    <line
                      x1={plot.x(intensity)}
                      x2={plot.x(intensity)}
                      y1={plot.y(roof)}
                      y2={plot.bottom}
                    />
                  </g>
                  {marks.toReversed().map(({ name, gflops, colour }) => {
                    const side = name === marks[0].name ? 1 : -1;
                    const drop = gflops > 0.97 * roof && side > 0 ? -5 : 12;
                    return (
                      <g
                        key={name}
                        class="ax-level"
                        transform={`translate(${plot.x(intensity)} ${plot.y(gflops)})`}
                      >
                        <circle r={4.5} style={{ fill: colour }} />
                        <text x={8 * side} y={drop} text-anchor={side > 0 ? 'start' : 'end'}>
                          {name}
                        </text>
                      </g>
                    );
                  })}
                </>
              )}
            </Chart>
            <p class="ax-caption" title="Intensity counts each input and output once">
              The best reaches <b>{percent(marks[0].gflops / roof)}</b> of its roof, set by{' '}
              {intensity < ridge ? 'memory bandwidth' : 'arithmetic'}.
              {marks[0].gflops > 1.1 * peak
                ? ' It needs fewer operations than its definition.'
                : marks[0].gflops > roof && intensity < ridge && ' Its data stays in cache.'}
            </p>
          </>
        );
      }}
    </Answered>
  );
}
