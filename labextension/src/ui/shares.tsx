/** The parts of a whole, as bars. */

import { percent } from '../format';
import type { Share } from '../protocol';

export function Shares({ title, shares }: { title: string; shares: Share[] }) {
  if (!shares.length) return null;
  return (
    <>
      <p class="ax-padded">{title}</p>
      <div class="ax-bars ax-padded">
        {shares.map(({ name, value }) => (
          <div key={name}>
            <span title={name}>{name}</span>
            <span>
              <i style={{ width: percent(value) }} />
            </span>
            <span>{percent(value)}</span>
          </div>
        ))}
      </div>
    </>
  );
}
