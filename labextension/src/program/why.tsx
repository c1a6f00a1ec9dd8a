/** Why: what sets this program apart from others, what limits it, and what the model saw in it. */

import type { Program, Subject, Why } from '../protocol';
import { isTimed, useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';
import { Shares } from '../ui/shares';
import { Contrast, type Side, side } from './diff';
import { Measured, ProfileButton, useProfile } from './profile';

const decisionsApart = (program: Program, other: Program) =>
  program.decisions.filter(
    ({ name, value }) =>
      !other.decisions.some((each) => each.name === name && each.value === value),
  );

export function WhyView({ trial, program }: Subject) {
  const store = useStore();
  const rivals = [
    store.trial(store.pinned.value),
    store.shown.value.find(isTimed),
    store.trial(store.best.value?.trial),
  ];
  const other = rivals.find((each) => each && each !== trial);
  const theirs = useAnswer('program', other ? { trial: other.number } : null);
  const naive = useAnswer('untuned', { task: trial.task }).value;
  const untuned = store.baselines.value.find((baseline) => baseline.untuned);
  const others: Side[] = [];
  if (naive?.length) others.push({ name: 'untuned', baseline: untuned, values: naive });
  const ours = side(trial, program);
  if (other && theirs.value && !theirs.stale) {
    const rival = side(other, theirs.value);
    others.push(rival);
    if (other.sketch === trial.sketch) {
      ours.values.push(...decisionsApart(program, theirs.value));
      rival.values.push(...decisionsApart(theirs.value, program));
    }
  }
  const why = useAnswer('why', { trial: trial.number });
  const profile = useProfile(trial);
  const limit = !profile && !why.stale && why.value?.limit;
  return (
    <div class="ax-scroll">
      <ProfileButton trial={trial} />
      {profile && <Measured {...profile} />}
      <div class="ax-split ax-even">
        <Contrast ours={ours} others={others}>
          {limit && <p class="ax-padded">{limit}</p>}
        </Contrast>
        <Answered answer={why}>
          {(value) => (
            <>
              <Shares
                title="Where its time goes, modelled and not measured:"
                shares={value.shares}
              />
              <Prediction {...value} />
            </>
          )}
        </Answered>
      </div>
    </div>
  );
}

function Prediction({ summary, contributions }: Why) {
  const largest = Math.max(...contributions.map(({ value }) => Math.abs(value))) || 1;
  return (
    <>
      <p class="ax-padded">{summary}</p>
      <div class="ax-bars ax-signed ax-padded">
        {contributions.map(({ name, value }) => (
          <div key={name}>
            <span title={name}>{name}</span>
            <span>
              <i
                class={value < 0 ? 'ax-against' : ''}
                style={{ width: `${(50 * Math.abs(value)) / largest}%` }}
              />
            </span>
            <span>
              {value < 0 ? '−' : '+'}
              {Math.abs(value).toFixed(3)}
            </span>
          </div>
        ))}
      </div>
    </>
  );
}
