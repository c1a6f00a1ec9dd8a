/** What is measured of a program on demand: where its time goes, and what each step bought. */

import type { Profile, Trial } from '../protocol';
import { useStore } from '../store';
import { Button } from '../ui/panel';
import { Shares } from '../ui/shares';

/** A replay shows none, since it was measured later. */
export function useProfile(trial: Trial): Profile | undefined {
  const { profiles, time } = useStore();
  return time.value === null ? profiles.value[trial.number]?.value : undefined;
}

export function ProfileButton({ trial }: { trial: Trial }) {
  const store = useStore();
  if (!store.can('profile') || trial.latency === null || store.time.value !== null) return null;
  const { value, error, waiting } = store.profiles.value[trial.number] ?? {};
  const idle = value ? 'Profile again' : 'Profile';
  return (
    <p class="ax-padded ax-offer">
      <Button disabled={waiting} onClick={() => store.profile(trial.number)}>
        {waiting ? 'Profiling…' : idle}
      </Button>
      <span class={error ? 'ax-bad' : 'ax-faint ax-key'}>
        {error ?? value?.sampling ?? 'Measures where its time goes, and what each step buys.'}
      </span>
    </p>
  );
}

export function Measured({ limit, stages, without }: Profile) {
  const [verdict, ...evidence] = limit.split(/(?<=\.) /);
  return (
    <>
      <p class="ax-padded ax-limit">
        <b>{verdict}</b> {evidence.join(' ')}
      </p>
      <div class="ax-split ax-measured">
        <div>
          <Shares title="Where its time goes, measured:" shares={stages} />
        </div>
        <table class="ax-grid ax-listed" hidden={!without.length}>
          <thead>
            <tr>
              <th>without this step</th>
              <th class="ax-unbroken">measured side by side</th>
            </tr>
          </thead>
          <tbody>
            {without.map(({ name, value }) => (
              <tr key={name}>
                <td>{name}</td>
                <td class="ax-unbroken">{value}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </>
  );
}
