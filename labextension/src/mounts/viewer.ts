/** The JupyterLab document: it asks the Jupyter server, and follows the file as it grows. */

import { mount } from '../app';
import type { Connection } from '../protocol';
import { Store } from '../store';

const [LIVE_MS, IDLE_MS] = [700, 2000];
/** A long run takes longer to draw, so it is drawn less often and the search keeps the cores. */
const MS_PER_TRIAL = 0.1;

export function mountViewer(element: HTMLElement, ask: Connection['ask']): () => void {
  const store = new Store({
    ask,
    readOnly:
      'This tab only reads the file. Use ax.explore in a notebook to steer a search or to measure.',
  });
  const unmount = mount(element, store, { fill: true });
  let open = true;
  const follow = async () => {
    if (!open) return;
    const inSight = !document.hidden && element.checkVisibility();
    if (inSight) await store.refresh();
    const resting =
      store.outage.peek() ||
      ['finished', 'stopped', 'failed'].includes(store.run.peek()?.state ?? '');
    const redrawing = store.trials.peek().length * MS_PER_TRIAL;
    setTimeout(follow, inSight && resting ? IDLE_MS : LIVE_MS + redrawing);
  };
  void store.refresh().then(() => setTimeout(follow, LIVE_MS));
  return () => {
    open = false;
    unmount();
  };
}
