/** How a program differs from another: in plain facts, in decisions and line by line. */

import { seconds, speedup } from '../format';
import type { Program, Subject, Trial } from '../protocol';
import { useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { diffLines, Nest } from '../ui/nest';

export interface Side {
  name: string;
  latency: number | null;
  /** The latency is only known to be above this. */
  atLeast?: boolean;
  values: { name: string; value: string; help?: string }[];
}

export function side(trial: Trial, program: Program, withDecisions = false): Side {
  return {
    name: `#${trial.number}`,
    latency: program.confirmed ?? trial.latency,
    values: [...(withDecisions ? program.decisions : []), ...program.facts],
  };
}

/** A number stays on one line with its unit. */
const unbroken = (text: string) => text.replace(/(\d) (?=\p{L})/gu, '$1\u00a0');

/** A program beside others, keeping the rows where they differ. */
export function Contrast({ ours, others }: { ours: Side; others: Side[] }) {
  const sides = [...others, ours];
  const helps = new Map(
    [ours, ...others].flatMap(({ values }) => values.map(({ name, help }) => [name, help])),
  );
  const rows = [...helps]
    .map(([name, help]) => ({
      name,
      help,
      cells: sides.map(({ values }) => values.find((each) => each.name === name)?.value ?? '–'),
    }))
    .filter(({ cells }) => new Set(cells).size > 1);
  const verdicts = others
    .toReversed()
    .flatMap(({ name, latency, atLeast }) =>
      latency && ours.latency
        ? `${atLeast ? 'over ' : ''}${speedup(ours.latency, latency)} than ${name}`
        : [],
    );
  return (
    <div>
      <p class="ax-padded">
        <b>{verdicts.join(', ')}</b>
      </p>
      <table class="ax-grid ax-contrast">
        <thead>
          <tr>
            <th>what differs</th>
            {sides.map(({ name }) => (
              <th key={name}>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          <tr>
            <td>latency</td>
            {sides.map(({ name, latency, atLeast }) => (
              <td key={name}>
                {atLeast && '> '}
                {latency ? unbroken(seconds(latency)) : '–'}
              </td>
            ))}
          </tr>
          {rows.map(({ name, help, cells }) => (
            <tr key={name} title={help}>
              <td>{name}</td>
              {cells.map((cell, index) => (
                <td key={index}>{unbroken(cell)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function DiffView({ trial, program }: Subject) {
  const store = useStore();
  const other = store.trial(store.pinned.value) ?? trial;
  // Decisions of different sketches answer different questions.
  const alike = other.sketch === trial.sketch || !!program.missing;
  return (
    <Answered answer={useAnswer('program', { trial: other.number })}>
      {(pinned) => (
        <div class="ax-scroll">
          <div class="ax-split">
            <Contrast ours={side(trial, program, alike)} others={[side(other, pinned, alike)]} />
            <Nest lines={diffLines(pinned.lines, program.lines)} />
          </div>
        </div>
      )}
    </Answered>
  );
}
