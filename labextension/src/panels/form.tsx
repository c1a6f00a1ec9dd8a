/** The form that `ax.explore()` shows when it is given no workload. */

import { useState } from 'preact/hooks';
import type { Catalogue } from '../protocol';
import { useStore } from '../store';
import { Answered, useAnswer } from '../ui/answer';

/** `problem` is why the search that it last started failed before its first trial. */
export function StartForm({ problem }: { problem: string }) {
  const store = useStore();
  return (
    <>
      <Answered answer={useAnswer('catalogue', {})}>
        {(catalogue) => <Fields {...catalogue} />}
      </Answered>
      {problem && !store.problem.value && (
        <p class="ax-note ax-problem" role="alert">
          {problem}
        </p>
      )}
    </>
  );
}

function Fields({ entries, targets, policies, seconds }: Catalogue) {
  const store = useStore();
  const { draft } = store;
  const [entry, setEntry] = useState(
    entries.find(({ name }) => name === draft.entry) ?? entries[0],
  );
  const [starting, setStarting] = useState(false);
  const presets = `ax-presets-${entry.name}`;
  const start = async (event: Event) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    const field = (name: string) => String(form.get(name));
    store.draft = { ...Object.fromEntries(form as Iterable<[string, string]>), entry: entry.name };
    setStarting(true);
    await store.command('start', {
      workload: `${entry.name}:${field('shape')}`,
      target: field('target'),
      policy: field('policy'),
      seconds: Number(field('seconds')),
    });
    setStarting(false);
  };
  const choice = (label: string, name: string, options: string[]) => (
    <label>
      {label}{' '}
      <select name={name}>
        {options.map((option) => (
          <option key={option} selected={option === draft[name]}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
  return (
    <form class="ax-form" aria-label="New search" onSubmit={start}>
      <h2>New search</h2>
      <label>
        Workload
        <select
          value={entry.name}
          onChange={(event) => setEntry(entries[event.currentTarget.selectedIndex])}
        >
          {entries.map(({ name }) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      </label>
      <label class="ax-grow">
        Shape ({entry.parameters})
        <input
          key={entry.name}
          name="shape"
          list={presets}
          defaultValue={
            (entry.name === draft.entry && draft.shape) ||
            (entry.presets.typical ?? Object.values(entry.presets)[0])
          }
          required
        />
        <datalist id={presets}>
          {Object.entries(entry.presets).map(([label, shape]) => (
            <option key={label} value={shape}>
              {label}
            </option>
          ))}
        </datalist>
      </label>
      {choice('Target', 'target', targets)}
      {choice('Policy', 'policy', policies)}
      <label>
        Budget (s)
        <input
          name="seconds"
          type="number"
          min={1}
          step="any"
          defaultValue={draft.seconds ?? String(seconds)}
          required
        />
      </label>
      <button type="submit" class="ax-button ax-primary" disabled={starting}>
        {starting ? 'Starting…' : 'Start'}
      </button>
      <p class="ax-faint">{entry.help}</p>
    </form>
  );
}
