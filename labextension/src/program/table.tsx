/** A tab that Python fills in: a table about the selected trial. */

import type { ComponentType } from 'preact';
import type { Subject } from '../protocol';
import { Answered, Empty, useAnswer } from '../ui/answer';

function Table({ name, trial }: { name: string; trial: number }) {
  return (
    <Answered answer={useAnswer('table', { trial, name })}>
      {({ caption, columns, rows }) =>
        rows.length ? (
          <div class="ax-scroll">
            <table class="ax-grid ax-listed">
              <thead>
                <tr>
                  {columns.map((column) => (
                    <th key={column}>{column}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {rows.map((cells, row) => (
                  <tr key={row}>
                    {cells.map((cell, column) => (
                      <td key={column} class={cell.length < 12 ? 'ax-unbroken' : undefined}>
                        {cell}
                      </td>
                    ))}
                  </tr>
                ))}
              </tbody>
            </table>
            <p class="ax-padded ax-faint ax-key">{caption}</p>
          </div>
        ) : (
          <Empty>There is nothing to list for this program.</Empty>
        )
      }
    </Answered>
  );
}

/** One component for each name, since a new one would start afresh at every redraw. */
const views = new Map<string, ComponentType<Subject>>();

export function tableTabs(names: string[]): Record<string, ComponentType<Subject> | false> {
  for (const name of names.filter((each) => !views.has(each)))
    views.set(name, ({ trial }) => <Table name={name} trial={trial.number} />);
  return Object.fromEntries(names.map((name) => [name, views.get(name) ?? false]));
}
