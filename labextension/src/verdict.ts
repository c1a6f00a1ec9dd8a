/** Which of two programs is faster, if the timings can tell. `views/verdict.py` says the same. */

import { digits } from './format';
import type { Baseline } from './protocol';
import type { Store, Timed } from './store';

const SIDE_BY_SIDE_NOISE = 0.03;

export const isTie = (ours: number, theirs: number, noise: number) =>
  Math.max(ours, theirs) <= Math.min(ours, theirs) * (1 + noise);

function against(ours: number, theirs: number, name: string, noise: number, about = ''): string {
  if (isTie(ours, theirs, noise)) return `a tie with ${name}`;
  const times = digits(Math.max(ours, theirs) / Math.min(ours, theirs));
  return `${about}${times}× ${ours < theirs ? 'faster' : 'slower'} than ${name}`;
}

/** A baseline that was cut short says nothing about a program that takes as long. */
export function againstBaseline(store: Store, trial: Timed, baseline: Baseline): string {
  const { name, seconds, atLeast } = baseline;
  if (atLeast && seconds <= trial.latency * (1 + store.noise.value)) return '';
  return against(trial.latency, seconds, name, store.noise.value, atLeast ? 'over ' : '');
}

/** It never goes against the two times as they are shown, nor against the best. */
export function verdict(store: Store, trial: Timed, other: Timed): string {
  const name = `#${other.number}`;
  const ahead = trial.latency < other.latency;
  const together = store.retimings.value.findLast(
    ({ seconds }) => trial.number in seconds && other.number in seconds,
  )?.seconds;
  const [ours, theirs] = [trial, other].map((each) => together?.[each.number] ?? each.latency);
  const noise = together ? SIDE_BY_SIDE_NOISE : store.noise.value;
  if (isTie(ours, theirs, noise) || ahead !== ours < theirs) return `a tie with ${name}`;
  if (store.best.value?.trial === (ahead ? other : trial).number)
    return `not confirmed against ${name}`;
  return together
    ? `${against(ours, theirs, name, noise)} side by side`
    : against(ours, theirs, name, noise, 'about ');
}
