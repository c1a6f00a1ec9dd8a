/** Everything that one explorer knows, as signals. Views read it and do not know where they are shown. */

import { batch, computed, signal, untracked } from '@preact/signals';
import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type {
  Action,
  Connection,
  Other,
  Profile,
  Rival,
  Run,
  Task,
  Trial,
  Update,
  Views,
} from './protocol';

/** The tree node that filters the other views, with the sketches below it. */
export interface Branch {
  node: number;
  name: string;
  sketches: Set<number>;
}

const UNKNOWN_SKETCH = { name: '–', colour: '#8a8f98', off: false };

export class Store {
  readonly run = signal<Run | null>(null);
  /** The trials with their first timings, at a pace of 1. */
  private readonly received = signal<Trial[]>([]);
  readonly actions = signal<Action[]>([]);
  readonly others = signal<Other[]>([]);
  /** What went wrong with the latest command. It stays until the next, or until it is dismissed. */
  readonly problem = signal('');
  /** Why the latest update failed. */
  readonly outage = signal('');
  /** Why nothing more will be heard from Python. */
  readonly gone = signal('');
  /** What the form was last sent with. */
  draft: Partial<Record<string, string>> = {};

  readonly taskIndex = signal(0);
  /** Until a task is opened, the screen follows the one that takes the most time. */
  private taskChosen = false;
  readonly picked = signal<number | null>(null);
  readonly hovered = signal<number | null>(null);
  readonly pinned = signal<number | null>(null);
  readonly branch = signal<Branch | null>(null);
  /** Whether the Program panel shows the branch's derivation instead of a trial. */
  readonly showsBranch = signal(false);
  readonly brushed = signal<Set<number> | null>(null);
  /** The second being replayed, or null for the present. */
  readonly time = signal<number | null>(null);
  readonly rivals = signal<Rival[]>([]);
  /** By trial: what has been measured on demand, or is being. */
  readonly profiles = signal<Record<number, { value?: Profile; error?: string; waiting?: true }>>(
    {},
  );
  readonly enlarged = signal<string | null>(null);

  readonly task = computed<Task | undefined>(() => this.run.value?.tasks[this.taskIndex.value]);
  readonly now = computed(() => this.time.value ?? Infinity);
  /** Changes only when some trial's time does, so that a long run is not redrawn for nothing. */
  private readonly retimed = computed(() =>
    this.run.value?.tasks.map((task) => this.past(task.retimings).length).join(),
  );
  /** Each trial has one time, on every part of the screen: its latest. */
  readonly trials = computed(() => {
    const received = this.received.value;
    const tasks = this.retimed.value ? untracked(() => this.run.value?.tasks ?? []) : [];
    const paces = untracked(() => tasks.map((task) => this.pace(task)));
    const trials = received.map((trial) => {
      const pace = paces[trial.task] ?? 1;
      return trial.latency === null || pace === 1
        ? trial
        : { ...trial, latency: trial.latency * pace };
    });
    for (const [index, task] of tasks.entries())
      for (const { seconds } of untracked(() => this.past(task.retimings)))
        for (const [number, time] of Object.entries(seconds))
          if (trials[+number])
            trials[+number] = { ...trials[+number], latency: time * (paces[index] / task.pace) };
    return trials;
  });
  readonly retimings = computed(() => this.past(this.task.value?.retimings));
  readonly noise = computed(
    () => this.retimings.value.at(-1)?.noise ?? this.task.value?.leastNoise ?? 0,
  );
  readonly peaks = computed(() => this.past(this.task.value?.peaks).at(-1));
  readonly baselines = computed(() =>
    [false, true].flatMap((untuned) => {
      const task = this.task.value;
      const latest = this.past(task?.baselines).findLast((each) => each.untuned === untuned);
      return task && latest?.seconds ? [this.paced(task, latest)] : [];
    }),
  );
  readonly taskTrials = computed(() => {
    const task = this.taskIndex.value;
    return this.trials.value.filter((trial) => trial.task === task);
  });
  /** The task's trials up to the second being replayed. */
  readonly shown = computed(() => {
    const now = this.now.value;
    return this.taskTrials.value.filter((trial) => trial.at <= now);
  });
  readonly matches = computed(() => {
    const [branch, brushed] = [this.branch.value, this.brushed.value];
    return (trial: Trial) =>
      (branch?.sketches.has(trial.sketch) ?? true) && (brushed?.has(trial.number) ?? true);
  });
  readonly best = computed(() => this.task.value && this.bestOf(this.task.value));
  /** The trial on show: the one picked, or else the best so far. */
  readonly current = computed(
    () => this.trial(this.picked.value) ?? this.trial(this.best.value?.trial),
  );

  constructor(readonly connection: Connection) {}

  /** What had happened by the second being replayed. */
  past<T extends { at: number }>(events: T[] = []): T[] {
    const now = this.now.value;
    return events.filter(({ at }) => at <= now);
  }

  trial(number: number | null | undefined): Trial | undefined {
    const trial = number == null ? undefined : this.trials.value[number];
    return trial && trial.at <= this.now.value ? trial : undefined;
  }

  /** Whether its time is under the best's, though it has not beaten the best side by side. */
  isUnconfirmed({ number, task, latency }: Trial): boolean {
    const best = task === this.taskIndex.value ? this.best.value : undefined;
    return !!best && latency !== null && number !== best.trial && latency < best.seconds;
  }

  bestOf(task: Task) {
    const best = task.bests.findLast((best) => best.at <= this.now.value);
    return best && this.paced(task, best);
  }

  /** The machine's pace at the second being replayed. All of a task's times are shown at it. */
  private pace(task: Task): number {
    return this.past(task.retimings).at(-1)?.pace ?? 1;
  }

  private paced<T extends { seconds: number }>(task: Task, timing: T): T {
    return { ...timing, seconds: timing.seconds * (this.pace(task) / task.pace) };
  }

  sketch(index: number) {
    const sketch = this.task.value?.sketches[index] ?? UNKNOWN_SKETCH;
    return sketch.off && this.time.value !== null ? { ...sketch, off: false } : sketch;
  }

  can(action: Action): boolean {
    return this.actions.value.includes(action);
  }

  pick(number: number | null): void {
    batch(() => {
      const trial = this.trial(number);
      if (trial && trial.task !== this.taskIndex.value) this.openTask(trial.task);
      this.picked.value = number;
      this.showsBranch.value = false;
    });
  }

  pickBranch(branch: Branch | null): void {
    batch(() => {
      this.branch.value = branch;
      this.showsBranch.value = branch !== null;
    });
  }

  openTask(index: number): void {
    this.taskChosen = true;
    batch(() => {
      this.taskIndex.value = index;
      this.picked.value = this.pinned.value = this.brushed.value = null;
      this.pickBranch(null);
    });
  }

  async ask<V extends keyof Views>(view: V, args: Views[V][0]): Promise<Views[V][1]> {
    const reply = await this.connection.ask(view, args);
    if ('error' in reply) throw new Error(reply.error);
    return reply.answer as Views[V][1];
  }

  /** Ask on behalf of a button: a refusal is shown in the header instead of being thrown. */
  async command<V extends keyof Views>(view: V, args: Views[V][0]) {
    try {
      this.problem.value = '';
      return await this.ask(view, args);
    } catch (error) {
      this.problem.value = (error as Error).message;
      return undefined;
    }
  }

  /** It picks the trial, so that the screen does not follow a new best meanwhile. */
  async profile(trial: number): Promise<void> {
    this.pick(trial);
    this.profiles.value = { ...this.profiles.value, [trial]: { waiting: true } };
    const answer = await this.ask('profile', { trial }).then(
      (value) => ({ value }),
      (error: Error) => ({ error: error.message }),
    );
    if (this.profiles.value[trial])
      this.profiles.value = { ...this.profiles.value, [trial]: answer };
  }

  /** Fetch whatever has happened since the latest trial that we hold. */
  async refresh(): Promise<void> {
    try {
      this.apply(await this.ask('update', { since: this.trials.peek().length }));
    } catch (error) {
      this.outage.value = (error as Error).message;
    }
  }

  /** Keep what is on screen, but claim no search and offer no control. */
  lose(why: string): void {
    const run = this.run.peek();
    batch(() => {
      this.gone.value = why;
      this.actions.value = [];
      this.others.value = [];
      if (run?.state === 'form') this.run.value = null;
      else if (run && isLive(run))
        this.run.value = {
          ...run,
          state: 'disconnected',
          phase: '',
          tasks: run.tasks.map((task) => ({ ...task, waiting: [] })),
        };
    });
  }

  apply(update: Update): void {
    if (this.gone.peek()) return; // the last words of a kernel that is shutting down
    const known = this.run.peek();
    const replaced = known !== null && known.id !== update.run.id;
    batch(() => {
      this.outage.value = '';
      if (differs(this.others.peek(), update.others ?? [])) this.others.value = update.others ?? [];
      if (replaced) {
        this.received.value = [];
        this.profiles.value = {};
        this.time.value = null;
        this.openTask(0);
      }
      if (differs(known, update.run)) this.run.value = update.run;
      if (differs(this.actions.peek(), update.actions)) this.actions.value = update.actions;
      const held = this.received.peek();
      if (update.since > held.length) return void this.refresh(); // a message was missed
      const added = rows(update.trials).slice(held.length - update.since);
      if (added.length) this.received.value = held.concat(added);
      if (replaced) this.taskChosen = false;
      if (!this.taskChosen && !this.branch.value)
        this.taskIndex.value = costliest(update.run.tasks);
      const picked = this.trial(this.picked.peek());
      if (picked) this.taskIndex.value = picked.task;
    });
  }
}

export const isLive = (run: Run | null) => run?.state === 'running' || run?.state === 'paused';

const differs = (a: unknown, b: unknown) => JSON.stringify(a) !== JSON.stringify(b);

function costliest(tasks: Task[]): number {
  const costs = tasks.map((task) => task.weight * (task.bests.at(-1)?.seconds ?? 0));
  return Math.max(0, costs.indexOf(Math.max(...costs)));
}

function rows(columns: Update['trials']): Trial[] {
  return columns.number.map((number, row) => ({
    number,
    task: columns.task[row],
    sketch: columns.sketch[row],
    origin: columns.origin[row],
    predicted: columns.predicted[row],
    status: columns.status[row],
    latency: columns.latency[row],
    at: columns.at[row],
  }));
}

export type Timed = Trial & { latency: number };
export const isTimed = (trial: Trial): trial is Timed => trial.latency !== null;

export const StoreContext = createContext<Store | null>(null);
export const useStore = () => useContext(StoreContext) as Store;
