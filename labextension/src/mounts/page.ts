/** The exported page: answers were baked in by `views/export.py`. */

import { mount } from '../app';
import type { Reply } from '../protocol';
import { Store } from '../store';

const LEFT_OUT =
  'This was left out of the page to keep it small. Open the run file in JupyterLab to see it.';

/** `replies` is keyed by a view's name and its arguments' values, in the order of their names. */
export function mountPage(element: HTMLElement, replies: Record<string, Reply>): void {
  const store = new Store({
    readOnly: 'This page is a copy. Load the run file in a notebook to edit, measure or search on.',
    async ask(view, args) {
      const values = Object.entries(args)
        .sort()
        .map(([, value]) => value);
      return replies[[view, ...values].join(' ')] ?? { error: LEFT_OUT };
    },
  });
  mount(element, store, { fill: true });
  void store.refresh();
}
