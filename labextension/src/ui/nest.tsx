/** A loop nest as Python listed it: coloured by annotation, with decisions and footprints. */

import { diffArrays } from 'diff';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { bytes, percent } from '../format';
import type { Line } from '../protocol';
import { scrollTo } from './size';

type Marked = Line & { removed?: boolean };

/** The lines of `after`, with its changes marked and those of `before` that it lost. */
export function diffLines(before: Line[], after: Line[]): Marked[] {
  const comparator = (a: Line, b: Line) =>
    a.keyword === b.keyword && a.text === b.text && a.extent === b.extent && a.note === b.note;
  return diffArrays(before, after, { comparator }).flatMap(({ value, added, removed }) =>
    value.map((line) => ({ ...line, changed: added, removed })),
  );
}

/** The class that colours an annotation: `blockIdx.x` and `blockIdx.y` share one. */
export const annotationClass = (keyword: string) => `ax-is-${keyword.split(/[. ]/)[0] || 'for'}`;

export function Footprint(props: { bytes: number; fits?: string }) {
  return (
    <span class="ax-footprint">
      {bytes(props.bytes)}
      <i data-memory={props.fits}>{props.fits}</i>
    </span>
  );
}

/** Steps as text, for programs whose nest is not known. */
export function StepList({ steps }: { steps: string[] }) {
  return (
    <ol class="ax-steps">
      {steps.map((step, index) => (
        <li key={index}>
          <code>{step}</code>
        </li>
      ))}
    </ol>
  );
}

/** A line's measured share of the time. A loop that only repeats the one around it stays blank. */
function Spent({ lines, shares, index }: { lines: Line[]; shares: number[]; index: number }) {
  const { kind } = lines[index];
  const repeats = lines[index - 1]?.kind === 'loop' && shares[index - 1] === shares[index];
  const share = percent(shares[index]);
  return (
    <span class="ax-taken" style={{ '--ax-share': share }}>
      {(kind === 'body' || (kind === 'loop' && !repeats)) && share}
    </span>
  );
}

/** With `reveal`, the first change is scrolled into sight whenever that value changes. */
export function Nest(props: { lines: Marked[]; reveal?: unknown; shares?: number[] }) {
  const { lines, reveal, shares } = props;
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (reveal !== undefined) scrollTo(ref.current?.querySelector('[data-change]'));
  }, [reveal]);
  return (
    <div class="ax-nest" ref={ref}>
      {lines.map((line, index) => (
        <div
          key={index}
          class={`ax-line ax-line-${line.kind}`}
          data-change={line.removed ? 'removed' : line.changed ? 'added' : undefined}
        >
          <span class="ax-indent" style={{ '--ax-depth': line.depth }} />
          <code>
            {line.keyword && <b class={annotationClass(line.keyword)}>{line.keyword} </b>}
            {line.text}
            {line.extent && <span class="ax-faint"> in </span>}
            {line.extent &&
              (line.decision ? <mark title={line.decision}>{line.extent}</mark> : line.extent)}
            {line.note && line.text && ' '}
            {line.note && <i class="ax-comment"># {line.note}</i>}
          </code>
          {line.bytes !== undefined && <Footprint bytes={line.bytes} fits={line.fits} />}
          {shares && <Spent lines={lines} shares={shares} index={index} />}
        </div>
      ))}
    </div>
  );
}
