/** The notebook widget: it talks to `jupyter/widget.py`, which pushes updates as they happen. */

import { effect } from '@preact/signals';
import { mount } from '../app';
import type { Reply, Update } from '../protocol';
import { Store } from '../store';

type Message = { update: Update } | { id: string; reply: Reply };

interface Comm {
  commsOverSubshells: string;
  subshellStarted: Promise<void>;
  isDisposed: boolean;
  open(data: object): void;
  send(data: object): void;
}

interface Kernel {
  supportsSubshells?: boolean;
  createComm(target: string): Comm;
}

/** The part of anywidget's model that we use. */
export interface Model {
  get(trait: '_key'): string;
  get(trait: '_trial'): number | null;
  set(trait: '_trial', value: number | null): void;
  save_changes(): void;
  send(content: object): void;
  on(event: string, listener: (message: Message) => void): void;
  off(event: string, listener: (message: Message) => void): void;
  widget_manager?: { kernel?: Kernel };
}

const comms = new WeakMap<Kernel, Comm>();

/**
 * A widget's own messages wait while a cell is busy, so Pause would too. A second comm, on which
 * Python never answers, stays on a subshell and gets through at once.
 */
async function send(model: Model, content: object): Promise<void> {
  const kernel = model.widget_manager?.kernel;
  if (!kernel?.supportsSubshells) return model.send(content);
  let comm = comms.get(kernel);
  if (!comm || comm.isDisposed) {
    const fresh = kernel.createComm('ansor_explorer');
    fresh.commsOverSubshells = 'perCommTarget';
    void fresh.subshellStarted.then(() => fresh.open({}));
    comms.set(kernel, fresh);
    comm = fresh;
  }
  await comm.subshellStarted;
  comm.send({ to: model.get('_key'), content });
}

export function mountWidget(element: HTMLElement, model: Model): () => void {
  const pending = new Map<string, (reply: Reply) => void>();
  const store = new Store({
    ask: (view, args) =>
      new Promise((resolve) => {
        const id = Math.random().toString(36).slice(2); // other views of this widget hear the reply too
        pending.set(id, resolve);
        send(model, { id, view, args }).catch(() =>
          resolve({ error: 'The kernel is gone. Run the cell again.' }),
        );
      }),
  });
  const receive = (message: Message) => {
    if ('update' in message) return store.apply(message.update);
    if (!('reply' in message)) return;
    pending.get(message.id)?.(message.reply);
    pending.delete(message.id);
  };
  const followPython = () => {
    if (model.get('_trial') !== store.picked.peek()) store.pick(model.get('_trial'));
  };
  model.on('msg:custom', receive);
  model.on('change:_trial', followPython);
  followPython();
  const stopTelling = effect(() => {
    if (store.picked.value === model.get('_trial')) return;
    model.set('_trial', store.picked.value);
    model.save_changes();
  });

  // The cell also holds a picture for readers with no kernel, which the live view makes needless.
  const hidePicture = document.createElement('style');
  hidePicture.textContent = `.ax-picture-${model.get('_key')} { display: none }`;
  document.head.append(hidePicture);

  const unmount = mount(element, store);
  void store.refresh();
  return () => {
    model.off('msg:custom', receive);
    model.off('change:_trial', followPython);
    stopTelling();
    hidePicture.remove();
    unmount();
  };
}
