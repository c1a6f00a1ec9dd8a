/** How a program differs from another: in plain facts, in decisions and line by line. */

import type { ComponentChildren } from 'preact';
import { seconds } from '../format';
import type { Baseline, Program, Subject, Trial } from '../protocol';
import { isTimed, useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { diffLines, Nest } from '../ui/nest';
import { Outcome } from '../ui/panel';
import { againstBaseline, verdict } from '../verdict';

/** A column of the contrast: a trial, or a baseline if that has been timed. */
export interface Side {
  name: string;
  trial?: Trial;
  baseline?: Baseline;
  values: { name: string; value: string; help?: string }[];
}

export function side(trial: Trial, program: Program, withDecisions = false): Side {
  return {
    name: `#${trial.number}`,
    trial,
    values: [...(withDecisions ? program.decisions : []), ...program.facts],
  };
}

/** A number stays on one line with its unit. */
const unbroken = (text: string) => text.replace(/(\d) (?=\p{L})/gu, '$1\u00a0');

/** A program beside others, keeping the rows where they differ. */
export function Contrast(props: { ours: Side; others: Side[]; children?: ComponentChildren }) {
  const { ours, others, children } = props;
  const store = useStore();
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
  const judged = ({ trial, baseline }: Side) => {
    if (!ours.trial || !isTimed(ours.trial)) return '';
    if (baseline) return againstBaseline(store, ours.trial, baseline);
    return trial && isTimed(trial) ? verdict(store, ours.trial, trial) : '';
  };
  const verdicts = others.toReversed().map(judged).filter(Boolean).join('; ');
  return (
    <div>
      <p
        hidden={!verdicts}
        class="ax-padded ax-verdict"
        title="Programs that were timed side by side are judged by that timing. Others must differ by more than the run's noise."
      >
        {verdicts}
      </p>
      {children}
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
            {sides.map(({ name, trial, baseline }) => (
              <td key={name} class="ax-unbroken">
                {baseline?.atLeast && '> '}
                {trial ? <Outcome trial={trial} /> : baseline ? seconds(baseline.seconds) : '–'}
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
