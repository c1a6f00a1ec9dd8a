/** Tasks: where a network's time goes, and why each task got its rounds. */

import { count, digits, percent, seconds, whole } from '../format';
import type { Run } from '../protocol';
import { useStore } from '../store';
import { useAnswer } from '../ui/answer';
import { Panel } from '../ui/panel';

export function TasksPanel({ run }: { run: Run }) {
  const store = useStore();
  const now = store.now.value;
  const revision = [run.state, run.phase, ...run.tasks.map((task) => task.revision)].join();
  const schedule = useAnswer('schedule', {}, revision).value;
  const rounds = schedule?.rounds.filter((round) => round.at <= now) ?? [];
  const tried = run.tasks.map(() => 0);
  for (const trial of store.trials.value) if (trial.at <= now) tried[trial.task]++;
  const given = run.tasks.map(() => 0);
  rounds.forEach((round, index) => {
    given[round.task] += (rounds[index + 1]?.at ?? Math.min(now, run.elapsed)) - round.at;
  });
  const rows = run.tasks.map((task, index) => {
    const best = store.bestOf(task)?.seconds;
    return { task, index, best, cost: (best ?? 0) * task.weight };
  });
  const total = rows.reduce((sum, row) => sum + row.cost, 0);
  const largest = Math.max(...rows.map((row) => row.cost)) || 1;
  const untimed = rows.filter((row) => row.best === undefined).length;
  const reloading = (total && schedule?.reloading) || 0;
  const untuned = run.networks.reduce((sum, each) => sum + each.untunedSeconds, 0);
  const summary = (
    <span class="ax-faint ax-summary">
      estimated total <b>{total ? seconds(total + reloading + untuned) : '–'}</b>
      {reloading > 0 && (
        <span title="A task is timed with its weights in the cache, which cannot hold those of all tasks.">
          , with {seconds(reloading)} modelled for memory traffic{untimed > 0 && ','}
        </span>
      )}
      {untimed > 0 && ` without ${count(untimed, 'task')} not yet timed`}
    </span>
  );
  return (
    <Panel name="Tasks" area="tasks" tools={summary}>
      <div class="ax-scroll">
        <table class="ax-grid ax-tasks">
          <thead>
            <tr>
              <th>task</th>
              <th>uses</th>
              <th>best</th>
              <th colSpan={2}>share of latency</th>
              <th>trials</th>
              <th>time given</th>
              <th>why it got its latest round</th>
            </tr>
          </thead>
          <tbody>
            {rows
              .sort((a, b) => b.cost - a.cost)
              .map(({ task, index, best, cost }) => {
                const latest = rounds.findLast((round) => round.task === index);
                const aside = tried[index] > 0 && best === undefined;
                const reason = aside ? 'No trial has worked.' : latest?.reason || '–';
                return (
                  <tr
                    key={index}
                    aria-selected={index === store.taskIndex.value}
                    onClick={() => store.openTask(index)}
                  >
                    <td title={`${task.name} on ${task.target}`}>
                      <button type="button">{task.name}</button>
                    </td>
                    <td>×{task.weight}</td>
                    <td>{best ? seconds(best) : '–'}</td>
                    <td class="ax-share">
                      <i style={{ width: percent(cost / largest) }} />
                    </td>
                    <td>{total ? percent(cost / total) : '–'}</td>
                    <td>{whole(tried[index])}</td>
                    <td>{given[index] ? `${digits(given[index])} s` : '–'}</td>
                    <td class={aside ? 'ax-bad' : 'ax-faint'} title={reason}>
                      {run.state === 'running' &&
                        store.time.value === null &&
                        latest &&
                        latest === rounds.at(-1) && <b class="ax-good">now · </b>}
                      {reason}
                    </td>
                  </tr>
                );
              })}
          </tbody>
        </table>
      </div>
    </Panel>
  );
}
