/** The explorer as an anywidget: inside other widgets, and wherever our extension is absent. */

import type { Kernel } from '@jupyterlab/services';
import { kernelLink } from './kernel';
import { type Link, type Message, mountLink } from './link';

/** The part of anywidget's model that we use. */
export interface Model {
  get(trait: '_key' | '_direct_comm'): string;
  get(trait: '_trial'): number | null;
  set(trait: '_trial', value: number | null): void;
  save_changes(): void;
  send(content: object): void;
  on(event: string, listener: (message: Message) => void): void;
  off(event: string, listener: (message: Message) => void): void;
  widget_manager?: { kernel?: Kernel.IKernelConnection };
}

/** These messages wait while a cell is busy. */
function modelLink(model: Model): Link {
  return {
    key: model.get('_key'),
    send: async (content) => model.send(content),
    select(trial) {
      model.set('_trial', trial);
      model.save_changes();
    },
    listen({ receive, selected }) {
      const follow = () => selected(model.get('_trial'));
      model.on('msg:custom', receive);
      model.on('change:_trial', follow);
      follow();
      return () => {
        model.off('msg:custom', receive);
        model.off('change:_trial', follow);
      };
    },
  };
}

export function mountWidget(element: HTMLElement, model: Model): () => void {
  const [kernel, comm] = [model.widget_manager?.kernel, model.get('_direct_comm')];
  const direct = comm && kernel?.sendControlMessage;
  return mountLink(
    element,
    direct ? kernelLink(kernel, model.get('_key'), comm) : modelLink(model),
  );
}
