/** What the reader has to know before the figures: a lost kernel, a refusal, other searches. */

import { useState } from 'preact/hooks';
import type { Other } from '../protocol';
import { useStore } from '../store';
import { Button, Icon, IconButton } from '../ui/panel';

export function Notices() {
  const { gone, problem, outage, others, run } = useStore();
  const file = run.value?.file;
  if (gone.value)
    return (
      <p class={run.value ? 'ax-note ax-warning' : 'ax-note'} role="alert">
        <span>
          {gone.value}
          {file && (
            <>
              {' '}
              The trials are kept: <code>ax.load({JSON.stringify(file)})</code>
            </>
          )}
        </span>
      </p>
    );
  return (
    <>
      {(problem.value || outage.value) && (
        <p class="ax-note ax-problem" role="alert">
          <span>{problem.value || outage.value}</span>
          {problem.value && (
            <IconButton
              icon="close"
              label="Dismiss"
              onClick={() => {
                problem.value = '';
              }}
            />
          )}
        </p>
      )}
      {others.value.map((other) => (
        <OtherSearch key={other.path} {...other} />
      ))}
    </>
  );
}

function OtherSearch({ title, path, here }: Other) {
  const store = useStore();
  const [asked, setAsked] = useState(false);
  const stop = () => {
    setAsked(true);
    void store.command('stop_other', { path });
  };
  return (
    <p class="ax-note ax-warning" role="note" aria-label="Another search">
      <span title={path}>
        <b>{title}</b> is searching {here ? 'in this kernel' : 'in another process'}. Searches take
        turns on the machine.
      </span>
      <Button title="End that search and keep its trials" disabled={asked} onClick={stop}>
        <Icon name="stop" />
        {asked ? 'Stopping…' : 'Stop it'}
      </Button>
    </p>
  );
}
