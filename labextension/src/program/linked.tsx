/** Linked code: definition, nest, TIR and machine code. A line lights its lines in the others. */

import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Linked, Listing, Subject } from '../protocol';
import { Answered, useAnswer } from '../ui/answer';
import { Nest } from '../ui/nest';
import { scrollTo } from '../ui/size';
import { Tokens } from '../ui/tokens';

/** A line of one pane, with the statements of the TIR that it belongs to or holds. */
interface Place {
  pane: string;
  line: number;
  statements: number[];
}

const meets = (some: number[], others: number[]) => some.some((each) => others.includes(each));

export function LinkedView({ trial, program }: Subject) {
  const answer = useAnswer('linked', { trial: trial.number });
  return (
    <Answered answer={answer.stale ? {} : answer} waiting="Asking TVM…">
      {(linked) => <Panes key={trial.number} linked={linked} program={program} />}
    </Answered>
  );
}

function Panes({ linked, program }: { linked: Linked } & Pick<Subject, 'program'>) {
  const { definition, nest, tir, lowest, loops } = linked;
  const inLoop = ([first, last]: [number, number]) =>
    lowest.statements.slice(first, last + 1).flat();
  const [pointed, point] = useState<Place | null>(null);
  const [chosen, choose] = useState<Place>({
    pane: '',
    line: -1,
    statements: [...new Set(loops.slice(0, 1).flatMap(inLoop))],
  });
  const shared = { lit: (pointed ?? chosen).statements, chosen, point, choose };
  const hottest = loops.find((loop) => meets(inLoop(loop), chosen.statements));
  const code = (listing: Listing, opening?: number) => (
    <Pane {...shared} {...listing} opening={opening}>
      <Lines listing={listing} hot={listing === lowest ? loops[0] : undefined} />
    </Pane>
  );
  return (
    <div class="ax-linked">
      {code(definition)}
      <Pane {...shared} name="Nest" statements={nest}>
        <Nest lines={program.lines.map((line) => ({ ...line, bytes: undefined }))} />
      </Pane>
      {code(tir)}
      {code(lowest, hottest?.[0])}
    </div>
  );
}

function Lines({ listing, hot }: { listing: Listing; hot?: [number, number] }) {
  return useMemo(
    () => (
      <div class="ax-code">
        {listing.lines.map((tokens, line) => (
          <div
            key={line}
            class={`ax-line${hot && hot[0] <= line && line <= hot[1] ? ' ax-hot' : ''}`}
          >
            <Tokens tokens={tokens} />
            {line === hot?.[0] && <i class="ax-comment">hot loop</i>}
          </div>
        ))}
      </div>
    ),
    [listing],
  );
}

function Pane(props: {
  name: string;
  statements: number[][];
  lit: number[];
  chosen: Place;
  /** The line to bring into sight, if not the first that is lit. */
  opening?: number;
  point(place: Place | null): void;
  choose(place: Place): void;
  children: ComponentChildren;
}) {
  const { name, statements, lit, chosen, opening, point, choose } = props;
  const ref = useRef<HTMLDivElement>(null);
  const rows = () => [...(ref.current?.querySelectorAll('.ax-line') ?? [])];
  const own = chosen.pane === name ? chosen.line : -1;
  // Thousands of lines are drawn once, and only their attributes change under the pointer.
  useLayoutEffect(() => {
    for (const [line, row] of rows().entries()) {
      row.toggleAttribute('data-lit', meets(statements[line], lit));
      row.toggleAttribute('data-chosen', line === own);
    }
  }, [lit, own]);
  useLayoutEffect(() => {
    const lines = [...statements.keys()].filter((line) =>
      meets(statements[line], chosen.statements),
    );
    // The loops around a statement hold more than it does, so the line that holds least is shown.
    const least = lines.reduce(
      (a, b) => (statements[b].length < statements[a].length ? b : a),
      lines[0],
    );
    if (own < 0) scrollTo(rows()[opening ?? least], 18);
  }, [chosen]);

  const place = (line: number) =>
    statements[line]?.length ? { pane: name, line, statements: statements[line] } : null;
  const under = ({ target }: Event) =>
    place(rows().indexOf((target as Element).closest('.ax-line') as Element));
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    event.stopPropagation();
    let line = own + move;
    while (statements[line]?.length === 0) line += move;
    point(null);
    choose(place(line) ?? chosen);
    if (statements[line]) scrollTo(rows()[line], 36);
  };
  return (
    <section aria-label={name}>
      <h4>{name}</h4>
      {/* biome-ignore lint/a11y/noStaticElementInteractions: it stands in for its many lines */}
      {/* biome-ignore lint/a11y/useKeyWithMouseEvents: the arrow keys choose a line */}
      <div
        class="ax-scroll"
        ref={ref}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: likewise
        tabIndex={0}
        onMouseOver={(event) => point(under(event))}
        onMouseLeave={() => point(null)}
        onClick={(event) => choose(under(event) ?? chosen)}
        onKeyDown={onKeyDown}
      >
        {props.children}
      </div>
    </section>
  );
}
