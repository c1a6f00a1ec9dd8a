/** The frame around each view, and the small parts that many views share. */

import type { ComponentChildren, ComponentType } from 'preact';
import { useState } from 'preact/hooks';
import { seconds, words } from '../format';
import type { Fact, Trial } from '../protocol';
import { useStore } from '../store';

const ICONS = {
  enlarge: 'M9.5 2.5h4v4M6.5 13.5h-4v-4M13.5 2.5 9 7M2.5 13.5 7 9',
  shrink: 'M13 7H9V3M3 9h4v4M9 7l4.5-4.5M7 9l-4.5 4.5',
  play: 'M5 3v10l8-5z',
  pause: 'M5.5 3v10M10.5 3v10',
  step: 'M4 3.5v9L10 8zM12.5 3v10',
  stop: 'M4 4h8v8H4z',
  back: 'M10 3.5 5.5 8l4.5 4.5',
  forward: 'M6 3.5 10.5 8 6 12.5',
  close: 'M4 4l8 8M12 4l-8 8',
};

export function Icon({ name }: { name: keyof typeof ICONS }) {
  return (
    <svg class="ax-icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

export function IconButton(props: { icon: keyof typeof ICONS; label: string; onClick(): void }) {
  return (
    <button
      type="button"
      class="ax-plain"
      aria-label={props.label}
      title={props.label}
      onClick={props.onClick}
    >
      <Icon name={props.icon} />
    </button>
  );
}

export function Button(props: {
  onClick(): void;
  children: ComponentChildren;
  title?: string;
  pressed?: boolean;
  disabled?: boolean;
  primary?: boolean;
}) {
  return (
    <button
      type="button"
      class={props.primary ? 'ax-button ax-primary' : 'ax-button'}
      title={props.title}
      aria-pressed={props.pressed}
      disabled={props.disabled}
      onClick={props.onClick}
    >
      {props.children}
    </button>
  );
}

export function Tabs(props: { names: string[]; chosen: string; choose(name: string): void }) {
  const { names, chosen, choose } = props;
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    const next = (names.indexOf(chosen) + move + names.length) % names.length;
    choose(names[next]);
    ((event.currentTarget as HTMLElement).children[next] as HTMLElement).focus();
  };
  return (
    <div class="ax-tabs" role="tablist" onKeyDown={onKeyDown}>
      {names.map((name) => (
        <button
          type="button"
          role="tab"
          key={name}
          aria-selected={name === chosen}
          tabIndex={name === chosen ? 0 : -1}
          onClick={() => choose(name)}
        >
          {name}
        </button>
      ))}
    </div>
  );
}

/** A tab strip and the view that it has chosen. A choice that is gone falls back to the first. */
export function useTabs<P>(views: Record<string, ComponentType<P> | false>) {
  const [wanted, choose] = useState('');
  const names = Object.keys(views).filter((name) => views[name]);
  const chosen = names.includes(wanted) ? wanted : names[0];
  const tabs = <Tabs names={names} chosen={chosen} choose={choose} />;
  return { tabs, View: views[chosen] as ComponentType<P>, choose };
}

export function Panel(props: {
  name: string;
  area: string;
  title?: ComponentChildren;
  tools?: ComponentChildren;
  children: ComponentChildren;
}) {
  const { enlarged } = useStore();
  const isLarge = enlarged.value === props.area;
  return (
    <section
      // biome-ignore lint/a11y/noRedundantRoles: tools that select by the attribute find it too
      role="region"
      class={`ax-panel ax-area-${props.area}${isLarge ? ' ax-large' : ''}`}
      aria-label={props.name}
    >
      <header>
        <h3>{props.title ?? props.name}</h3>
        {props.tools}
        <IconButton
          icon={isLarge ? 'shrink' : 'enlarge'}
          label={isLarge ? 'Shrink' : 'Enlarge'}
          onClick={() => {
            enlarged.value = isLarge ? null : props.area;
          }}
        />
      </header>
      <div class="ax-body">{props.children}</div>
    </section>
  );
}

export function SketchChip({ index }: { index: number }) {
  const { name, colour } = useStore().sketch(index);
  return (
    <span class="ax-chip" style={{ '--ax-sketch': colour }}>
      {name}
    </span>
  );
}

export function TrialLink({ number }: { number: number }) {
  const store = useStore();
  return (
    <button type="button" class="ax-link" onClick={() => store.pick(number)}>
      #{number}
    </button>
  );
}

export function Outcome({ trial }: { trial: Trial }) {
  const doubted = useStore().isUnconfirmed(trial);
  if (trial.latency === null) return <span class="ax-bad">{words(trial.status)}</span>;
  return (
    <span
      class={doubted ? 'ax-unconfirmed' : undefined}
      data-time-of={trial.number}
      title={doubted ? 'Under the best’s time, but not confirmed side by side' : undefined}
    >
      {doubted && '≈ '}
      {seconds(trial.latency)}
    </span>
  );
}

export function Facts({ facts }: { facts: Fact[] }) {
  return (
    <dl class="ax-facts">
      {facts.map(({ name, value, help }) => (
        <div key={name} title={help}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
