/** Replay: every view as it was at some second of the search. */

import { useEffect, useState } from 'preact/hooks';
import { clock } from '../format';
import type { Run } from '../protocol';
import { useStore } from '../store';
import { Button, IconButton } from '../ui/panel';

const SPEEDS = [0.25, 0.5, 1, 2, 5, 10, 30, 100, 1000];
const TICK_MS = 80;
/** Replay starts at the slowest speed that shows the whole run in this many seconds. */
const COMFORTABLE = 20;

export function Replay({ run }: { run: Run }) {
  const store = useStore();
  const { time } = store;
  const [playing, setPlaying] = useState(false);
  const [chosen, choose] = useState<number | null>(null);
  const speed =
    chosen ?? SPEEDS.find((each) => each >= 1 && run.elapsed / each <= COMFORTABLE) ?? 1000;
  const seek = (second: number) => {
    const ended = second >= (store.run.peek()?.elapsed ?? 0);
    time.value = ended ? null : second;
    if (ended) setPlaying(false);
  };
  useEffect(() => {
    if (!playing) return;
    time.value ??= 0;
    const timer = setInterval(
      () => seek((time.peek() ?? Infinity) + (speed * TICK_MS) / 1000),
      TICK_MS,
    );
    return () => clearInterval(timer);
  }, [playing, speed]);

  const position = time.value ?? run.elapsed;
  return (
    <div class="ax-bar ax-replay">
      <IconButton
        icon={playing ? 'pause' : 'play'}
        label={playing ? 'Hold the replay' : 'Replay'}
        onClick={() => setPlaying(!playing)}
      />
      <span class="ax-faint">Replay</span>
      <input
        type="range"
        class="ax-grow"
        aria-label="Replay position"
        max={1000}
        value={time.value === null ? 1000 : (1000 * position) / run.elapsed}
        onInput={(event) => seek((event.currentTarget.valueAsNumber / 1000) * run.elapsed)}
      />
      <span>{run.timed ? clock(position) : `trial ${Math.floor(position)}`}</span>
      {time.value !== null && <Button onClick={() => seek(Infinity)}>Latest</Button>}
      <select
        aria-label="Replay speed"
        value={speed}
        onChange={(event) => choose(Number(event.currentTarget.value))}
      >
        {SPEEDS.map((each) => (
          <option key={each} value={each}>
            {each}×
          </option>
        ))}
      </select>
    </div>
  );
}
