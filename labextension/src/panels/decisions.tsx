/** Decisions: parallel coordinates over one sketch's choices. Brushing filters the other views. */

import { scaleLinear, scaleLog } from 'd3-scale';
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { extent, seconds } from '../format';
import type { Decisions } from '../protocol';
import { isTimed, useStore } from '../store';
import { Answered, Empty, useAnswer } from '../ui/answer';
import type { Range } from '../ui/chart';
import { SketchChip } from '../ui/panel';
import { blankCanvas, useSize } from '../ui/size';

const [TOP, BOTTOM, LEFT, RIGHT, NARROWEST, LETTER] = [38, 12, 58, 48, 60, 6.4];
const colourOf = scaleLinear([0, 0.5, 1], ['#5b6ee1', '#2fb5a0', '#f0a000']);

export function DecisionsView() {
  const store = useStore();
  const branch = store.branch.value?.sketches;
  const sketch = branch?.size === 1 ? [...branch][0] : store.current.value?.sketch;
  const tried = store.taskTrials.value.filter((trial) => trial.sketch === sketch).length;
  const answer = useAnswer(
    'decisions',
    sketch === undefined ? null : { task: store.taskIndex.value, sketch },
    tried,
  );
  if (sketch === undefined || !tried)
    return <Empty>Decisions are compared once a sketch has trials.</Empty>;
  return (
    <Answered answer={answer}>
      {(decisions) =>
        decisions.axes.length ? (
          <Coordinates
            key={decisions.axes.map(({ name }) => name).join()}
            {...decisions}
            sketch={sketch}
          />
        ) : (
          <Empty>The working trials of this sketch do not differ in any decision yet.</Empty>
        )
      }
    </Answered>
  );
}

/** Each axis has room on its left for its longest tick. */
const gapBefore = ({ ticks }: Decisions['axes'][number]) =>
  Math.max(NARROWEST, 10 + LETTER * Math.max(...ticks.map((tick) => tick.length)));

function Coordinates({ axes: all, rows, sketch }: Decisions & { sketch: number }) {
  const store = useStore();
  const { ref, width: room, height } = useSize();
  const upTo = (axis: number) => all.slice(0, axis).reduce((sum, each) => sum + gapBefore(each), 0);
  // An enlarged panel scrolls if it must; a small one keeps to the axes that fit.
  const fits = (axis: number) => !axis || LEFT + RIGHT + upTo(axis + 1) <= room;
  const axes = all.filter((_, axis) => store.enlarged.value || fits(axis));
  const canvas = useRef<HTMLCanvasElement>(null);
  /** For each brushed axis, the range kept: 0 at its foot and 1 at its head. */
  const [brushes, setBrushes] = useState<Record<number, Range>>({});
  const pressed = useRef(0);
  const shown = store.shown.value;

  const { lines, columns } = useMemo(() => {
    const timed = rows.flatMap(([number, ...ticks]) => {
      const trial = store.trial(number);
      return trial && isTimed(trial) ? [{ trial, ticks }] : [];
    });
    const speed = scaleLog(extent(timed.map(({ trial }) => trial.latency)), [1, 0]);
    const latencies = timed.length ? [0, 0.5, 1].map((level) => seconds(speed.invert(level))) : [];
    return {
      columns: [{ name: 'latency', ticks: latencies }, ...axes],
      lines: timed
        .map(({ trial, ticks }) => ({
          trial,
          levels: [
            speed(trial.latency),
            ...axes.map((each, axis) => ticks[axis] / (each.ticks.length - 1)),
          ],
        }))
        .sort((a, b) => a.levels[0] - b.levels[0]),
    };
  }, [rows, shown, axes.length]);

  const kept = useMemo(() => {
    const ranges = Object.entries(brushes).filter(([axis]) => +axis <= axes.length);
    const inside = lines.filter(({ levels }) =>
      ranges.every(([axis, [low, high]]) => levels[+axis] >= low && levels[+axis] <= high),
    );
    return ranges.length ? new Set(inside.map(({ trial }) => trial.number)) : null;
  }, [lines, brushes]);
  useEffect(() => {
    store.brushed.value = kept;
    return () => {
      store.brushed.value = null;
    };
  }, [kept]);

  const width = Math.max(room, LEFT + RIGHT + upTo(axes.length));
  const spare = (width - LEFT - RIGHT - upTo(axes.length)) / axes.length;
  const places = columns.map((_, axis) => LEFT + upTo(axis) + axis * spare);
  const x = (axis: number) => places[axis];
  const letters = Math.floor((2 * (NARROWEST + spare) - 20) / LETTER);
  const y = scaleLinear([0, 1], [height - BOTTOM, TOP]);
  const path = (levels: number[]) =>
    `M${levels.map((level, axis) => `${x(axis)} ${y(level)}`).join('L')}`;
  useLayoutEffect(() => {
    const context = blankCanvas(canvas.current as HTMLCanvasElement, width, height);
    for (const { trial, levels } of lines) {
      context.globalAlpha = kept && !kept.has(trial.number) ? 0.04 : lines.length > 300 ? 0.2 : 0.7;
      context.strokeStyle = colourOf(levels[0]);
      context.stroke(new Path2D(path(levels)));
    }
  }, [lines, kept, width, height]);

  const levelAt = (event: PointerEvent) =>
    y.invert(event.clientY - (canvas.current as HTMLElement).getBoundingClientRect().top);
  const selected = lines.find(({ trial }) => trial === store.current.value);
  const chart = (
    <div class="ax-chart ax-coordinates" ref={ref}>
      <canvas ref={canvas} />
      <svg width={width} height={height} role="img" aria-label="Decisions against latency">
        {selected && <path class="ax-curve ax-record" d={path(selected.levels)} />}
        {columns.map(({ name, ticks }, axis) => {
          const every = Math.ceil((ticks.length * 14) / Math.max(14, height - TOP));
          const brush = brushes[axis];
          const title = name.length > letters ? `…${name.slice(1 - letters)}` : name;
          const overhang = Math.max(0, x(axis) + (LETTER * title.length) / 2 + 8 - width);
          return (
            <g key={name} class="ax-level" transform={`translate(${x(axis)} 0)`}>
              <path class="ax-axis" d={`M0 ${y(0)}V${axis % 2 ? 17 : 31}`} />
              <text x={-overhang} y={axis % 2 ? 13 : 27} text-anchor="middle" class="ax-name">
                <title>{name}</title>
                {title}
              </text>
              {ticks.map(
                (tick, index) =>
                  index % every === 0 && (
                    <text
                      key={index}
                      x={-4}
                      y={y(index / (ticks.length - 1))}
                      dy="0.32em"
                      text-anchor="end"
                    >
                      {tick}
                    </text>
                  ),
              )}
              {brush && (
                <rect
                  class="ax-brush"
                  x={-6}
                  width={12}
                  y={y(brush[1])}
                  height={Math.max(0, y(brush[0]) - y(brush[1]))}
                />
              )}
              <rect
                class="ax-handle"
                data-axis={name}
                x={-12}
                width={24}
                y={TOP - 8}
                height={Math.max(0, height - TOP + 8)}
                onPointerDown={(event) => {
                  event.currentTarget.setPointerCapture(event.pointerId);
                  pressed.current = levelAt(event);
                  setBrushes(({ [axis]: _, ...others }) => others);
                }}
                onPointerMove={(event) => {
                  if (event.currentTarget.hasPointerCapture(event.pointerId))
                    setBrushes({ ...brushes, [axis]: extent([pressed.current, levelAt(event)]) });
                }}
              />
            </g>
          );
        })}
      </svg>
    </div>
  );
  return (
    <>
      {chart}
      <p class="ax-caption" title="The decisions that tell most about latency come first">
        <SketchChip index={sketch} /> Gold is fast. Drag along an axis to filter.
        {axes.length < all.length && ` Enlarge for ${all.length - axes.length} more.`}
      </p>
    </>
  );
}
