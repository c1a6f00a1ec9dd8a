/** Asking Python from a view, with words for waiting and for failure. */

import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useState } from 'preact/hooks';
import type { Views } from '../protocol';
import { useStore } from '../store';

export interface Answer<T> {
  value?: T;
  error?: string;
  /** The value answers an earlier question; it stays on show for a moment, so that nothing flickers. */
  stale?: boolean;
}

const STALE_MS = 400;

/** The answer to a view. It is asked again when its arguments or `revision` change. */
export function useAnswer<V extends keyof Views>(
  view: V,
  args: Views[V][0] | null,
  revision: unknown = 0,
): Answer<Views[V][1]> {
  const store = useStore();
  const key = JSON.stringify([store.run.peek()?.id, view, args]);
  const [held, hold] = useState<Answer<Views[V][1]> & { key?: string }>({});
  useLayoutEffect(() => {
    if (args === null) return;
    let wanted = true;
    // An editor keeps its knobs under the hand, and they are of one trial throughout.
    const expire = () => view !== 'edit' && hold((now) => (now.key === key ? now : {}));
    const timer = setTimeout(expire, STALE_MS);
    store.ask(view, args).then(
      (value) => wanted && hold({ key, value }),
      (error: Error) => wanted && hold({ key, error: error.message }),
    );
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key, revision]);
  if (args === null) return {};
  return held.key === key ? held : { value: held.value, stale: true };
}

export function Empty({ children }: { children: ComponentChildren }) {
  return <p class="ax-empty">{children}</p>;
}

export function Answered<T>(props: {
  answer: Answer<T>;
  waiting?: string;
  children: (value: T) => ComponentChildren;
}) {
  const { value, error, stale } = props.answer;
  if (error !== undefined) return <Empty>{error}</Empty>;
  if (value === undefined) return <Empty>{props.waiting ?? 'Loading…'}</Empty>;
  return (
    <div class="ax-answer" aria-busy={!!stale}>
      {props.children(value)}
    </div>
  );
}
