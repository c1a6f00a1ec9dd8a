/** An explorer in a kernel: it talks to `jupyter/widget.py`, which pushes updates as they happen. */

import { effect } from '@preact/signals';
import { mount } from '../app';
import type { Reply, Update } from '../protocol';
import { Store } from '../store';

export type Message = { update: Update } | { id: string; reply: Reply } | { received: string };

export interface Listener {
  receive(message: Message): void;
  /** Python has set the selection. */
  selected(trial: number | null): void;
  gone(): void;
  closed(): void;
}

/** What carries messages between the page and one explorer. */
export interface Link {
  key: string;
  /** It fails if the explorer is gone. */
  send(content: { id: string; [field: string]: unknown }): Promise<void>;
  select(trial: number | null): void;
  /** Returns the function that ends the listening. */
  listen(listener: Listener): () => void;
}

const GONE = 'The kernel that held this explorer is gone. Run the cell again.';
/** A search that runs is heard from every second, so a longer silence is looked into. */
const SILENCE_MS = 5000;

export const uniqueId = () => Math.random().toString(36).slice(2);

/** With no link, it only says that the kernel is gone. Returns the function that takes it away. */
export function mountLink(element: HTMLElement, link: Link | null): () => void {
  const pending = new Map<string, (reply: Reply) => void>();
  const store = new Store({
    ask: (view, args) =>
      new Promise((resolve) => {
        if (store.gone.peek()) return resolve({ error: GONE });
        const id = uniqueId(); // other views of this explorer hear the reply too
        pending.set(id, resolve);
        link?.send({ id, view, args }).catch(gone);
      }),
  });
  function gone() {
    store.lose(GONE);
    for (const resolve of pending.values()) resolve({ error: GONE });
    pending.clear();
  }
  const endings = [mount(element, store)];
  const end = () => {
    for (const ending of endings.splice(0)) ending();
  };
  if (!link) {
    gone();
    return end;
  }

  let told: number | null = null;
  let heard = true;
  const unlisten = link.listen({
    receive(message) {
      heard = true;
      if ('update' in message) return store.apply(message.update);
      if (!('reply' in message)) return;
      pending.get(message.id)?.(message.reply);
      pending.delete(message.id);
    },
    selected(trial) {
      told = trial;
      if (trial !== store.picked.peek()) store.pick(trial);
    },
    gone,
    closed: end,
  });
  const stopTelling = effect(() => {
    if (store.picked.value === told || store.gone.value) return;
    told = store.picked.value;
    link.select(told);
  });
  const watchdog = setInterval(() => {
    if (!heard && !pending.size && store.run.peek()?.state === 'running') void store.refresh();
    heard = false;
  }, SILENCE_MS);

  // The cell also holds a picture for readers with no kernel, which the live view makes needless.
  const hidePicture = document.head.appendChild(document.createElement('style'));
  const stopHiding = effect(() => {
    const needed = store.gone.value && !store.run.value;
    hidePicture.textContent = needed ? '' : `.ax-picture-${link.key} { display: none }`;
  });

  endings.push(
    unlisten,
    stopTelling,
    stopHiding,
    () => clearInterval(watchdog),
    () => hidePicture.remove(),
  );
  link.send({ id: uniqueId(), wants: 'selection' }).catch(gone);
  void store.refresh();
  return end;
}
