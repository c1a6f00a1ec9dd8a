/** Tiles: the order in which a program walks its tensors, one iteration of a chosen loop at a time. */

import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { whole } from '../format';
import type { Subject, TiledTensor, Tiles } from '../protocol';
import { Answered, useAnswer } from '../ui/answer';
import { annotationClass, Footprint } from '../ui/nest';
import { IconButton } from '../ui/panel';
import { blankCanvas, useSize } from '../ui/size';

const ITERATION_MS = 180;
const TRAIL = 12;
const MOST_RUNS = 96;
const [READ, WRITTEN] = ['#3b8fd9', '#e8930c'];

const product = (values: number[]) => values.reduce((all, value) => all * value, 1);

export function TilesView({ trial }: Subject) {
  return (
    <Answered answer={useAnswer('tiles', { trial: trial.number })}>
      {(tiles) => <Walk key={JSON.stringify(tiles.loops)} {...tiles} />}
    </Answered>
  );
}

/** `iteration` written with one digit for each extent, like an odometer. */
function odometer(iteration: number, extents: number[]): number[] {
  return extents.map(
    (size, index) => Math.floor(iteration / product(extents.slice(index + 1))) % size,
  );
}

function Walk({ stage, loops, start, tensors, instruction }: Tiles) {
  const [level, setLevel] = useState(start);
  const [iteration, setIteration] = useState(0);
  const [playing, setPlaying] = useState(!matchMedia('(prefers-reduced-motion)').matches);
  const extents = loops.slice(0, level + 1).map((loop) => loop.extent);
  const iterations = product(extents);
  useEffect(() => {
    if (!playing) return;
    const timer = setInterval(() => setIteration((now) => (now + 1) % iterations), ITERATION_MS);
    return () => clearInterval(timer);
  }, [playing, iterations]);
  const counters = odometer(iteration, extents);
  return (
    <div class="ax-tiles">
      <div class="ax-scroll" title={`The loops around ${stage}`}>
        {loops.map(({ name, extent, annotation, bytes, fits }, index) => (
          <button
            type="button"
            key={index}
            aria-pressed={index === level}
            title="Watch this loop run; the size is what one iteration touches"
            onClick={() => {
              setLevel(index);
              setIteration(0);
            }}
          >
            <code>
              <b class={annotationClass(annotation)}>{annotation || 'for'}</b> {name}
            </code>
            <span class="ax-faint">
              {index <= level ? `${counters[index] + 1}/${extent}` : extent}
            </span>
            <Footprint bytes={bytes} fits={fits} />
          </button>
        ))}
      </div>
      <div class="ax-fill">
        <div class="ax-tensors">
          {tensors.map((tensor, index) => (
            <figure key={index}>
              <figcaption>
                <code>{tensor.name}</code> <span class="ax-faint">{tensor.shape.join('×')}</span>
                <br />
                {tensor.written ? 'writes' : 'reads'} <b>{tensor.tiles[level].join('×') || 1}</b>
              </figcaption>
              <Picture tensor={tensor} iteration={iteration} extents={extents} />
            </figure>
          ))}
        </div>
        {instruction && <div class="ax-note">{instruction}</div>}
        <div class="ax-bar">
          <IconButton
            icon={playing ? 'pause' : 'play'}
            label={playing ? 'Hold the animation' : 'Play the animation'}
            onClick={() => setPlaying(!playing)}
          />
          <input
            type="range"
            class="ax-grow"
            aria-label="Iteration"
            max={iterations - 1}
            value={iteration}
            onInput={(event) => {
              setPlaying(false);
              setIteration(event.currentTarget.valueAsNumber);
            }}
          />
          <output class="ax-faint">
            iteration {whole(iteration + 1)} of {whole(iterations)}
          </output>
        </div>
      </div>
    </div>
  );
}

/** The stretches, as start and length, that a box covers once its dimensions are laid end to end. */
function runs(shape: number[], corner: number[], size: number[]): [number, number][] {
  let found: [number, number][] = [[0, 1]];
  shape.forEach((length, dimension) => {
    const from = Math.max(0, corner[dimension]);
    const to = Math.min(length, corner[dimension] + size[dimension]);
    found = found.flatMap(([start, span]): [number, number][] => {
      if (to <= from) return [];
      if (to - from === length || span * found.length > MOST_RUNS)
        return [[start * length + from, (span - 1) * length + to - from]];
      return Array.from({ length: span }, (_, row) => [(start + row) * length + from, to - from]);
    });
  });
  return found;
}

function Picture(props: { tensor: TiledTensor; iteration: number; extents: number[] }) {
  const { tensor, iteration, extents } = props;
  const { shape, fold } = tensor;
  const { ref, ...room } = useSize();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [rows, columns] = [product(shape.slice(0, fold)), product(shape.slice(fold))];
  const cell = Math.min(room.width / columns, room.height / rows);
  const side = (cells: number, most: number) =>
    Math.min(most, Math.max(cells * cell, cells > 1 ? most / 2 : 12));
  const [width, height] = [side(columns, room.width), side(rows, room.height)];

  useLayoutEffect(() => {
    const context = blankCanvas(canvas.current as HTMLCanvasElement, width, height);
    context.fillStyle = tensor.written ? WRITTEN : READ;
    const paint = (counters: number[], alpha: number) => {
      const corner = tensor.origin.map((origin, dimension) =>
        counters.reduce(
          (sum, counter, loop) => sum + counter * tensor.moves[loop][dimension],
          origin,
        ),
      );
      // A loop over several dimensions at once runs off the end of one into the next.
      for (let dimension = shape.length - 1; dimension > 0; dimension--) {
        const carry = Math.max(0, Math.floor(corner[dimension] / shape[dimension]));
        corner[dimension] -= carry * shape[dimension];
        corner[dimension - 1] += carry;
      }
      const part = (from: number, to?: number) =>
        runs(
          shape.slice(from, to),
          corner.slice(from, to),
          tensor.tiles[counters.length - 1].slice(from, to),
        );
      const [across, xScale, yScale] = [part(fold), width / columns, height / rows];
      context.globalAlpha = alpha;
      for (const [top, tall] of part(0, fold))
        for (const [left, wide] of across)
          context.fillRect(
            left * xScale,
            top * yScale,
            Math.max(2, wide * xScale),
            Math.max(2, tall * yScale),
          );
    };
    const counters = odometer(iteration, extents);
    for (let outer = Math.max(1, extents.length - 3); outer < extents.length; outer++)
      paint(counters.slice(0, outer), 0.12);
    for (let age = Math.min(TRAIL, iteration); age > 0; age--)
      paint(odometer(iteration - age, extents), 0.25 / Math.sqrt(age));
    paint(counters, 1);
  });
  return (
    <div ref={ref}>
      <canvas ref={canvas} />
    </div>
  );
}
