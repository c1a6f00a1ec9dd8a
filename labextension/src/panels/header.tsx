/** What is being searched, how far it has come, its controls and its headline figures. */

import { useState } from 'preact/hooks';
import { clock, count, digits, percent, seconds, whole } from '../format';
import type { Run, Task } from '../protocol';
import { isLive, useStore } from '../store';
import { Button, Icon, TrialLink } from '../ui/panel';
import { isTie } from '../verdict';

const MORE_SECONDS = 30;

export function Header({ run }: { run: Run }) {
  const store = useStore();
  const task = store.task.value;
  const replayed = store.time.value;
  const trials = store.past(store.trials.value).length;
  const budget = replayed === null ? run.budget : { seconds: null, trials: null };
  const state = replayed === null ? run.state : 'replay';
  const live = replayed === null && isLive(run);
  const spent = Math.max(
    run.elapsed / (budget.seconds ?? Infinity),
    trials / (budget.trials ?? Infinity),
  );
  return (
    <>
      <header class="ax-header">
        <div class="ax-title">
          <h2 title={run.title}>{run.title}</h2>
          {task && (
            <span title={task.device}>
              {[task.target, task.device].filter(Boolean).join(' · ')}
            </span>
          )}
        </div>
        <div class="ax-progress" hidden={run.state === 'sketches'}>
          <span class="ax-state" data-state={state} role="status">
            {state === 'running' ? 'searching' : state}
          </span>
          <span class="ax-phase">{live && (run.message || run.phase)}</span>
          <span>
            {run.timed &&
              `${clock(replayed ?? run.elapsed)}${budget.seconds ? ` / ${clock(budget.seconds)}` : ''} · `}
            {budget.trials
              ? `${whole(trials)} / ${count(budget.trials, 'trial')}`
              : count(trials, 'trial')}
          </span>
        </div>
        <Controls />
        {live && <div class="ax-spent" style={{ width: percent(Math.min(spent, 1)) }} />}
      </header>
      {state === 'failed' && <p class="ax-note ax-problem">{run.message}</p>}
    </>
  );
}

const CONTROLS = [
  { action: 'pause', icon: 'pause', name: 'Pause', help: 'Hold the search and its clock' },
  { action: 'resume', icon: 'play', name: 'Resume', help: 'Go on searching' },
  { action: 'step', icon: 'step', name: 'Step', help: 'Run one phase, then pause' },
  { action: 'stop', icon: 'stop', name: 'Stop', help: 'End the search and keep its trials' },
] as const;

function Controls() {
  const store = useStore();
  const [exporting, setExporting] = useState(false);
  const download = async () => {
    setExporting(true);
    const file = await store.command('download', { rivals: store.rivals.value });
    setExporting(false);
    if (!file) return;
    const href = URL.createObjectURL(new Blob([file.text]));
    Object.assign(document.createElement('a'), { href, download: file.name }).click();
    URL.revokeObjectURL(href);
  };
  return (
    <div class="ax-tools">
      {CONTROLS.filter(({ action }) => store.can(action)).map(({ action, icon, name, help }) => (
        <Button key={action} title={help} onClick={() => store.command(action, {})}>
          <Icon name={icon} />
          {name}
        </Button>
      ))}
      {store.can('extend') && (
        <Button
          title={`Add ${MORE_SECONDS} s to the budget, and go on`}
          onClick={() => store.command('extend', { seconds: MORE_SECONDS })}
        >
          <Icon name="play" />
          Search {MORE_SECONDS} s more
        </Button>
      )}
      {store.connection.readOnly && (
        <span class="ax-faint" title={store.connection.readOnly}>
          read-only
        </span>
      )}
      {store.can('download') && (
        <Button
          title="Save this explorer as one HTML file that works offline"
          disabled={exporting}
          onClick={download}
        >
          {exporting ? 'Exporting…' : 'Export'}
        </Button>
      )}
    </div>
  );
}

export function Headline({ task, named }: { task: Task; named: boolean }) {
  const store = useStore();
  const name = named && <h3 title={task.name}>{task.name}</h3>;
  const best = store.best.value;
  if (!best) {
    const tried = store.shown.value.length;
    return (
      <div class="ax-headline">
        {name}
        {tried
          ? `No program has worked yet: ${count(tried, 'trial')} failed.`
          : 'Nothing has been measured yet.'}
      </div>
    );
  }
  const [noise, peak] = [store.noise.value, store.peaks.value?.peak];
  const gflops = task.flops ? task.flops / best.seconds / 1e9 : null;
  return (
    <div class="ax-headline">
      {name}
      <span class="ax-lead">
        <b data-time-of={best.trial}>{seconds(best.seconds)}</b> best,{' '}
        <TrialLink number={best.trial} />
      </span>
      {gflops && (
        <span>
          <b>{digits(gflops)}</b> GFLOP/s
        </span>
      )}
      {store.baselines.value.map(({ name, seconds: time, atLeast }) => (
        <span
          key={name}
          title={`${name} takes ${seconds(time)}. Above 1× the best program is faster; within ${percent(noise)}, the noise of this run, it is a tie.`}
        >
          {!atLeast && isTie(best.seconds, time, noise) ? (
            <>
              <b>tie</b> with
            </>
          ) : (
            <b>
              {atLeast && '>'}
              {digits(time / best.seconds)}×
            </b>
          )}{' '}
          {name}
        </span>
      ))}
      {gflops && peak && (
        <span
          title={`This machine's ${store.peaks.value?.unit} peak is about ${digits(peak)} GFLOP/s. A program that needs fewer operations than its definition can pass it.`}
        >
          <b>{percent(gflops / peak)}</b> of peak
          {gflops > 1.1 * peak && ', with fewer operations than defined'}
        </span>
      )}
      {best.checked === false && (
        <span
          class="ax-caution"
          title="On the inputs that were tried, the definition gives no finite value to compare with. Pass real ones: inputs={name: array}."
        >
          ⚠ output not checked
        </span>
      )}
      {best.checked && (
        <span
          class="ax-good"
          title="Every program's output is compared with the definition's before its time counts"
        >
          ✓ output checked
        </span>
      )}
    </div>
  );
}
