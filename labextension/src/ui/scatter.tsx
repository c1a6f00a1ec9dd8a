/** A chart with a point for each trial, tied to the one selection. */

import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { score } from '../format';
import type { Trial } from '../protocol';
import { useStore } from '../store';
import { type Axis, Chart, type Plot, type Range } from './chart';
import { Outcome, SketchChip } from './panel';
import { blankCanvas } from './size';

type Locate = (trial: Trial, plot: Plot) => Range;
interface Layer {
  trials: Trial[];
  locate: Locate;
  plot: Plot;
}

/** Past this many points one canvas is drawn instead of an element for each. */
const MOST_ELEMENTS = 1500;
const BATCH = 200;
const REACH = 14;
const DIMMED = 0.1;

export function Scatter(props: {
  x: Axis;
  y: Axis;
  strip?: number;
  trials: Trial[];
  locate: Locate;
  children?: (plot: Plot) => ComponentChildren;
}) {
  const store = useStore();
  const { trials, locate } = props;
  const nearest = (at: Range | null, plot: Plot) => {
    if (!at) return null;
    const matches = store.matches.peek();
    let [found, least]: [number | null, number] = [null, REACH ** 2];
    for (const trial of trials) {
      if (!matches(trial)) continue;
      const [x, y] = locate(trial, plot);
      const distance = (x - at[0]) ** 2 + (y - at[1]) ** 2;
      if (distance <= least) [found, least] = [trial.number, distance];
    }
    return found;
  };
  const crowded = trials.length > MOST_ELEMENTS;
  const pointed = useRef(false);
  return (
    <Chart
      x={props.x}
      y={props.y}
      strip={props.strip}
      onPoint={(at, plot) => {
        pointed.current = at !== null;
        store.hovered.value = nearest(at, plot);
      }}
      onClick={(at, plot) => {
        const number = nearest(at, plot);
        if (number !== null) store.pick(number);
      }}
      overlay={(plot) => <Tooltip trials={trials} locate={locate} plot={plot} pointed={pointed} />}
    >
      {(plot) => (
        <>
          {crowded && <CanvasPoints trials={trials} locate={locate} plot={plot} />}
          {props.children?.(plot)}
          {!crowded && <SvgPoints trials={trials} locate={locate} plot={plot} />}
          <Rings trials={trials} locate={locate} plot={plot} />
        </>
      )}
    </Chart>
  );
}

function SvgPoints({ trials, locate, plot }: Layer) {
  const store = useStore();
  const matches = store.matches.value;
  const radius = trials.length > 400 ? 2.5 : 3.3;
  return (
    <g>
      {trials.map((trial) => {
        const [x, y] = locate(trial, plot);
        const { colour } = store.sketch(trial.sketch);
        const shared = { 'data-trial': trial.number, opacity: matches(trial) ? 0.85 : DIMMED };
        return trial.latency === null ? (
          <path
            key={trial.number}
            {...shared}
            class="ax-cross"
            stroke={colour}
            d={`M${x - 3} ${y - 3}l6 6m0-6l-6 6`}
          />
        ) : (
          <circle key={trial.number} {...shared} cx={x} cy={y} r={radius} fill={colour} />
        );
      })}
    </g>
  );
}

function CanvasPoints({ trials, locate, plot }: Layer) {
  const store = useStore();
  const matches = store.matches.value;
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, height] = [plot.right + 4, plot.bottom + 4];
  useLayoutEffect(() => {
    const context = blankCanvas(canvas.current as HTMLCanvasElement, width, height);
    // Changing colour is slow, so it is done once for each sketch in a batch.
    for (const wanted of [false, true]) {
      context.globalAlpha = wanted ? 0.6 : DIMMED / 2;
      const layer = trials.filter((trial) => matches(trial) === wanted);
      for (let first = 0; first < layer.length; first += BATCH)
        for (const [sketch, members] of Map.groupBy(
          layer.slice(first, first + BATCH),
          (trial) => trial.sketch,
        )) {
          context.fillStyle = store.sketch(sketch).colour;
          for (const trial of members) {
            const [x, y] = locate(trial, plot);
            context.fillRect(Math.round(x) - 1, Math.round(y) - 1, 2, 2);
          }
        }
    }
  });
  return (
    <foreignObject width={width} height={height}>
      <canvas ref={canvas} data-points={trials.length} />
    </foreignObject>
  );
}

/** Marks for the best, selected and hovered trials. They move without redrawing the points. */
function Rings({ trials, locate, plot }: Layer) {
  const store = useStore();
  const marks = {
    best: store.trial(store.best.value?.trial),
    hovered: store.trial(store.hovered.value),
    selected: store.current.value,
  };
  return (
    <g class="ax-rings">
      {Object.entries(marks).map(([role, trial]) => {
        if (!trial || !trials.includes(trial)) return null;
        const [x, y] = locate(trial, plot);
        return role === 'best' ? (
          <path
            key={role}
            class="ax-star"
            transform={`translate(${x} ${y})`}
            fill={store.sketch(trial.sketch).colour}
            d="M0-6.5 1.9-2.3 6.2-2 2.9 1 3.9 5.3 0 3-3.9 5.3-2.9 1-6.2-2-1.9-2.3z"
          />
        ) : (
          <circle key={role} class={`ax-${role}`} cx={x} cy={y} r={8} />
        );
      })}
    </g>
  );
}

function Tooltip(props: Layer & { pointed: { current: boolean } }) {
  const { locate, plot, trials } = props;
  const store = useStore();
  const trial = store.trial(store.hovered.value);
  if (!trial || !props.pointed.current || !trials.includes(trial)) return null;
  const [x, y] = locate(trial, plot);
  const side = x > (plot.left + plot.right) / 2 ? 'calc(-100% - 12px)' : '12px';
  const top = Math.min(Math.max(y, 26), plot.bottom);
  return (
    <div
      class="ax-tooltip"
      role="tooltip"
      style={{ left: `${x}px`, top: `${top}px`, translate: `${side} -50%` }}
    >
      <b>#{trial.number}</b> <SketchChip index={trial.sketch} />{' '}
      <b>
        <Outcome trial={trial} />
      </b>
      <br />
      {trial.origin}
      {trial.predicted !== null && ` · predicted ${score(trial.predicted)}`}
    </div>
  );
}
