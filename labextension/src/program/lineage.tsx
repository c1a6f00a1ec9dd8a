/** Lineage: a program's ancestors back to a sample, newest first. */

import { score } from '../format';
import type { Subject } from '../protocol';
import { useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { Outcome, TrialLink } from '../ui/panel';

export function LineageView({ trial }: Subject) {
  const store = useStore();
  return (
    <Answered answer={useAnswer('lineage', { trial: trial.number })}>
      {(ancestors) => (
        <div class="ax-scroll ax-padded">
          <ol class="ax-timeline" aria-label="Ancestors">
            {ancestors.map(({ trial: number, origin, changes, predicted, branch }, index) => {
              const measured = store.trial(number);
              return (
                <li
                  key={index}
                  class={measured ? '' : 'ax-hollow'}
                  style={{ '--ax-depth': branch }}
                >
                  {measured ? (
                    <>
                      <TrialLink number={measured.number} />{' '}
                      <b>
                        <Outcome trial={measured} />
                      </b>
                    </>
                  ) : (
                    <span class="ax-faint">never measured</span>
                  )}
                  {' · '}
                  {origin}
                  {predicted !== null && (
                    <span class="ax-faint"> · predicted {score(predicted)}</span>
                  )}
                  {changes.map((change) => (
                    <p key={change}>
                      <code class="ax-faint">{change}</code>
                    </p>
                  ))}
                </li>
              );
            })}
          </ol>
          {ancestors.length === 1 && <p class="ax-faint">It has no ancestors.</p>}
        </div>
      )}
    </Answered>
  );
}
