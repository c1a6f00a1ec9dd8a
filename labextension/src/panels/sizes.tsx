/** Speed against an open size, with the range that each program of a kernel serves. */
import { extent, seconds, whole } from '../format';
import type { Sizes } from '../protocol';
import { useStore } from '../store';
import { Answered, Empty, useAnswer } from '../ui/answer';
import { Chart, Legend, type Plot, padded, polyline, type Range } from '../ui/chart';

const PART_COLOURS = ['#d6409f', '#12a594', '#ad7f58'];

export function SizesView() {
  const store = useStore();
  const [trial, task] = [store.current.value, store.task.value];
  const revision = `${task?.retimings.length} ${task?.baselines.length}`;
  const answer = useAnswer('sizes', trial ? { trial: trial.number } : null, revision);
  if (!trial) return <Empty>A program's speed at each size appears once it is measured.</Empty>;
  return <Answered answer={answer}>{(sizes) => <SizesChart {...sizes} />}</Answered>;
}

function SizesChart({ label, points, curves, ranges }: Sizes) {
  const computes = points.every((point) => point.flops > 0);
  const order = [...points.keys()].sort((a, b) => points[a].at - points[b].at);
  const colourOf = (trial: number | null) => {
    if (trial === null) return 'var(--ax-soft)';
    if (trial === curves[0].trial) return 'var(--ax-text)';
    return PART_COLOURS[ranges.findIndex((range) => range.trial === trial) % PART_COLOURS.length];
  };
  const drawn = curves.map((curve) => ({
    ...curve,
    colour: colourOf(curve.trial),
    marks: order.map(
      (at): Range => [
        points[at].at,
        computes ? points[at].flops / curve.seconds[at] / 1e9 : curve.seconds[at],
      ],
    ),
  }));
  const [low, high] = extent(drawn.flatMap(({ marks }) => marks.map((mark) => mark[1])));
  const [first, last] = extent(points.map((point) => point.at));
  const band = (plot: Plot, at: number): Range => [
    at ? plot.x(ranges[at - 1].upTo ?? 1) : plot.left,
    ranges[at].upTo === null ? plot.right : plot.x(ranges[at].upTo),
  ];
  const served = (at: number) => {
    const { trial, upTo } = ranges[at];
    return `#${trial} ${upTo === null ? `from ${(ranges[at - 1].upTo ?? 0) + 1}` : `up to ${upTo}`}`;
  };
  return (
    <>
      <Chart
        x={{ label, log: true, whole: true, format: whole, domain: [first / 1.5, last * 1.5] }}
        y={
          computes
            ? { label: 'GFLOP/s', domain: [0, high * 1.25] }
            : { label: 'latency', log: true, format: seconds, domain: padded([low, high], true) }
        }
      >
        {(plot) => (
          <>
            {ranges.length > 1 &&
              ranges.map(({ trial }, at) => {
                const [left, right] = band(plot, at);
                return (
                  <g key={trial}>
                    <rect
                      class="ax-range"
                      x={left}
                      y={plot.top}
                      width={Math.max(0, right - left)}
                      height={plot.bottom - plot.top}
                      fill={colourOf(trial)}
                    />
                    <text x={(left + right) / 2} y={plot.top + 13} text-anchor="middle">
                      {served(at)}
                    </text>
                  </g>
                );
              })}
            {drawn.toReversed().map(({ name, colour, marks, seconds: times, trial }) => (
              <g key={name}>
                <path
                  class={`ax-curve ${trial === curves[0].trial ? 'ax-rival' : 'ax-part'}`}
                  style={{ stroke: colour }}
                  d={polyline(plot, marks)}
                />
                {marks.map(([x, y], at) => (
                  <circle
                    key={order[at]}
                    cx={plot.x(x)}
                    cy={plot.y(y)}
                    r={3.5}
                    style={{ fill: colour }}
                  >
                    <title>{`${name}: ${seconds(times[order[at]])} with ${points[order[at]].name}`}</title>
                  </circle>
                ))}
              </g>
            ))}
          </>
        )}
      </Chart>
      <p class="ax-caption">
        <Legend items={drawn} />
        {ranges.length === 1 && ' · One program serves every size.'}
      </p>
    </>
  );
}
