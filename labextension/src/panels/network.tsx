/** The whole network: its time, its rivals, its check, and what in it is not tuned. */

import { digits, seconds } from '../format';
import type { Network } from '../protocol';
import { useStore } from '../store';

export function NetworkHeadline({ network, named }: { network: Network; named: boolean }) {
  const ours = network.seconds;
  const whole = useStore().run.value?.tasks.length === 1 ? 'Whole call' : 'Whole network';
  return (
    <section class="ax-network" aria-label={whole}>
      <div class="ax-headline">
        <h3 title={network.name}>{named ? network.name : whole}</h3>
        {ours && (
          <span class="ax-lead">
            <b>{seconds(ours)}</b> measured
          </span>
        )}
        {network.rivals.map(({ name, seconds: time, tie, error }) =>
          time === null ? (
            <span key={name} class="ax-caution" title={error}>
              ⚠ {name} not timed
            </span>
          ) : ours ? (
            <span key={name} title="Timed in turns, in one process. Above 1× ours is faster.">
              <b>{tie ? 'tie' : `${digits(time / ours)}×`}</b> {tie && 'with '}
              {name} ({seconds(time)})
            </span>
          ) : (
            <span key={name}>
              {name} <b>{seconds(time)}</b>
            </span>
          ),
        )}
        {network.disturbed && (
          <span class="ax-caution" title="Other work on this machine disturbed these timings.">
            ⚠ machine busy
          </span>
        )}
        {network.check && (
          <span class="ax-good" title={network.check}>
            ✓ checked against {network.checkedAgainst}
          </span>
        )}
      </div>
      {network.problem && <p>Not measured. {network.problem}</p>}
      {network.untuned.length > 0 && <p>Untuned: {network.untuned.join(', ')}</p>}
    </section>
  );
}
