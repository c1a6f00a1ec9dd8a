/** Programs: every trial in a table that draws only the rows in sight; failures; decisions. */

// biome-ignore-all lint/a11y/useSemanticElements: a table element cannot leave rows undrawn
// biome-ignore-all lint/a11y/useFocusableInteractive: the grid as a whole takes the focus
// biome-ignore-all lint/a11y/useKeyWithClickEvents: the grid as a whole takes the keys

import { useLayoutEffect, useMemo, useState } from 'preact/hooks';
import { count, score, words } from '../format';
import type { Trial } from '../protocol';
import { useStore } from '../store';
import { Answered, Empty, useAnswer } from '../ui/answer';
import { Outcome, Panel, SketchChip, TrialLink, useTabs } from '../ui/panel';
import { useSize } from '../ui/size';
import { DecisionsView } from './decisions';

const ROW = 22;
const LINKS_SHOWN = 12;

const ORDERS: Record<string, (trial: Trial) => number | string> = {
  '#': (trial) => -trial.number,
  sketch: (trial) => trial.sketch,
  origin: (trial) => trial.origin,
  predicted: (trial) => -(trial.predicted ?? -Infinity),
  measured: (trial) => trial.latency ?? Infinity,
};

export function ProgramsPanel() {
  const { tabs, View } = useTabs({ Table, Decisions: DecisionsView, Failures });
  return (
    <Panel name="Trials" area="table" tools={tabs}>
      <View />
    </Panel>
  );
}

function Table() {
  const store = useStore();
  const [shown, matches] = [store.shown.value, store.matches.value];
  const [order, setOrder] = useState({ column: 'measured', sign: 1 });
  const [scrolled, setScrolled] = useState(0);
  const { ref, height } = useSize();
  const best = store.best.value?.trial;
  const rows = useMemo(() => {
    const key = (trial: Trial) =>
      order.column === 'measured' && trial.number === best ? 0 : ORDERS[order.column](trial);
    return shown
      .filter(matches)
      .sort((a, b) => order.sign * (+(key(a) > key(b)) - +(key(a) < key(b))));
  }, [shown, matches, order, best]);

  const current = store.current.value;
  useLayoutEffect(() => {
    const [list, top] = [ref.current as HTMLElement, rows.indexOf(current as Trial) * ROW];
    if (top >= 0 && store.picked.value !== null)
      list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + 2 * ROW + 2 - height));
    setScrolled(list.scrollTop);
  }, [store.picked.value]);

  const onKeyDown = (event: KeyboardEvent) => {
    const move = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -Infinity,
      End: Infinity,
    }[event.key];
    if (!move || !rows.length) return;
    event.preventDefault();
    const next = Math.max(0, Math.min(rows.length - 1, rows.indexOf(current as Trial) + move));
    store.pick(rows[next].number);
  };

  const first = Math.max(0, Math.min(Math.floor(scrolled / ROW), rows.length) - 4);
  const visible = rows.slice(first, first + Math.ceil(height / ROW) + 8);
  return (
    <div
      class="ax-scroll ax-table"
      role="grid"
      aria-label="Trials"
      style={{ '--ax-digits': `${Math.max(3, String(store.trials.value.length).length) + 0.5}ch` }}
      aria-rowcount={rows.length + 1}
      tabIndex={0}
      ref={ref}
      onKeyDown={onKeyDown}
      onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}
    >
      <div role="row" class="ax-heads">
        {Object.keys(ORDERS).map((column) => {
          const sorted = column === order.column;
          return (
            <span
              key={column}
              role="columnheader"
              aria-sort={sorted ? (order.sign > 0 ? 'ascending' : 'descending') : undefined}
            >
              <button
                type="button"
                onClick={() => setOrder({ column, sign: sorted ? -order.sign : 1 })}
              >
                {column}
              </button>
            </span>
          );
        })}
      </div>
      {!rows.length && (
        <Empty>
          {shown.length
            ? 'No trial passes the filter.'
            : 'Trials are listed here as they are measured.'}
        </Empty>
      )}
      <div
        role="rowgroup"
        style={{ height: `${rows.length * ROW}px`, paddingTop: `${first * ROW}px` }}
      >
        {visible.map((trial) => (
          <div
            key={trial.number}
            role="row"
            aria-selected={trial === current}
            data-trial={trial.number}
            onClick={() => store.pick(trial.number)}
            onPointerEnter={() => {
              store.hovered.value = trial.number;
            }}
            onPointerLeave={() => {
              store.hovered.value = null;
            }}
          >
            <span role="gridcell">{trial.number}</span>
            <span role="gridcell">
              <SketchChip index={trial.sketch} />
            </span>
            <span role="gridcell" class="ax-faint" title={trial.origin}>
              {trial.origin}
            </span>
            <span role="gridcell">{score(trial.predicted)}</span>
            <span role="gridcell">
              {trial.number === best && (
                <span title="The best, as timed side by side with its rivals">★ </span>
              )}
              <Outcome trial={trial} />
            </span>
          </div>
        ))}
      </div>
    </div>
  );
}

function Failures() {
  const store = useStore();
  const failed = store.taskTrials.value.filter((trial) => trial.latency === null).length;
  const answer = useAnswer('failures', failed ? { task: store.taskIndex.value } : null, failed);
  const inSight = new Set(
    store.shown.value.filter(store.matches.value).map((trial) => trial.number),
  );
  const none = <Empty>No trial has failed.</Empty>;
  if (!failed) return none;
  return (
    <Answered answer={answer}>
      {(all) => {
        const groups = all
          .map((group) => ({
            ...group,
            trials: group.trials.filter((number) => inSight.has(number)),
          }))
          .filter(({ trials }) => trials.length);
        if (!groups.length) return none;
        return (
          <div class="ax-scroll ax-padded">
            {groups.map(({ status, reason, error, trials }) => (
              <details key={status + reason} open={groups.length === 1}>
                <summary>
                  <b class="ax-bad">{words(status)}</b> · {count(trials.length, 'trial')}{' '}
                  <span class="ax-faint ax-reason">{reason}</span>
                </summary>
                <p class="ax-links">
                  {trials.slice(0, LINKS_SHOWN).map((number) => (
                    <TrialLink key={number} number={number} />
                  ))}
                  {trials.length > LINKS_SHOWN && `and ${trials.length - LINKS_SHOWN} more`}
                </p>
                <pre class="ax-error">{error || 'No message was recorded.'}</pre>
              </details>
            ))}
          </div>
        );
      }}
    </Answered>
  );
}
