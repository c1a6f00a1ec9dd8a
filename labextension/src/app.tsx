/** The explorer: one app, which the widget, the file viewer and the exported page all mount. */

import { render } from 'preact';
import { StartForm } from './panels/form';
import { Header, Headline } from './panels/header';
import { LatencyPanel } from './panels/latency';
import { ModelPanel } from './panels/model';
import { NetworkHeadline } from './panels/network';
import { Notices } from './panels/notices';
import { ProgramsPanel } from './panels/programs';
import { Replay } from './panels/replay';
import { TasksPanel } from './panels/tasks';
import { TreePanel } from './panels/tree';
import { ProgramPanel } from './program/panel';
import type { Run } from './protocol';
import { type Store, StoreContext, useStore } from './store';
import styles from './styles/index.css';
import { Empty, useAnswer } from './ui/answer';

export interface Options {
  /** Fill the element's height, as in a tab or a page, rather than a notebook's cell. */
  fill?: boolean;
}

function Explorer({ run }: { run: Run }) {
  const store = useStore();
  const task = store.task.value;
  const sketches = task?.sketches.length;
  const tree = useAnswer('tree', sketches ? { task: store.taskIndex.value } : null, sketches);
  const searched = run.state !== 'sketches';
  const notes = store.time.value === null ? run.notes.join(' ') : '';
  const networks = store.time.value === null ? run.networks : [];
  const layout = [
    'ax-panels',
    searched ? '' : 'ax-unsearched',
    store.enlarged.value ? 'ax-enlarged' : '',
  ];
  return (
    <>
      <Header run={run} />
      <Notices />
      {searched && <Replay run={run} />}
      {networks.map((network) => (
        <NetworkHeadline key={network.name} network={network} named={networks.length > 1} />
      ))}
      {run.tasks.length > 1 && <TasksPanel run={run} />}
      {searched && task && (
        <Headline task={task} named={run.tasks.length > 1 || networks.length > 0} />
      )}
      <div class={layout.join(' ')} hidden={!task && networks.length > 0}>
        <TreePanel tree={tree} />
        {searched && (
          <>
            <LatencyPanel />
            <ModelPanel />
            <ProgramsPanel />
          </>
        )}
        <ProgramPanel tree={tree} />
      </div>
      {searched && (notes || run.file) && (
        <p class="ax-note ax-foot">
          <span>{notes}</span>
          {run.file && (
            <span>
              Run file: <code>{run.file}</code>
            </span>
          )}
        </p>
      )}
    </>
  );
}

function App({ fill }: Options) {
  const store = useStore();
  const run = store.run.value;
  return (
    // The attribute keeps a notebook's shortcuts from taking our keys.
    <div class={fill ? 'ax ax-tall' : 'ax'} data-lm-suppress-shortcuts>
      {run && run.state !== 'form' ? (
        <Explorer run={run} />
      ) : (
        <>
          {run && <StartForm problem={run.message} />}
          <Notices />
          {!run && !store.outage.value && !store.gone.value && <Empty>Opening the run…</Empty>}
        </>
      )}
    </div>
  );
}

/** Draw the explorer in an element. Returns the function that takes it away again. */
export function mount(element: HTMLElement, store: Store, options: Options = {}): () => void {
  if (!document.getElementById('ax-styles'))
    document.head.append(
      Object.assign(document.createElement('style'), { id: 'ax-styles', textContent: styles }),
    );
  render(
    <StoreContext.Provider value={store}>
      <App {...options} />
    </StoreContext.Provider>,
    element,
  );
  return () => render(null, element);
}
