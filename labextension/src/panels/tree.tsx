/** Sketch tree: edges are rules applied to stages, and each leaf shows how its trials went. */

import { useEffect, useMemo } from 'preact/hooks';
import { compact, count, extent } from '../format';
import type { Tree } from '../protocol';
import { isTimed, type Timed, useStore } from '../store';
import { type Answer, Answered, Empty } from '../ui/answer';
import { GraphView } from '../ui/graph';
import { Button, Icon, Outcome, Panel, SketchChip } from '../ui/panel';
import { useSize } from '../ui/size';
import { detail, type Layout, layOut, type Placed } from './layout';

const BINS = 10;
const LEAF_WIDTH = 172;

export function TreePanel({ tree }: { tree: Answer<Tree> }) {
  const store = useStore();
  const branch = store.branch.value;
  const sketches = store.task.value?.sketches.length ?? 0;
  const leaves = tree.value?.nodes.filter((node) => node.sketch !== null).length ?? 0;
  const tools = branch ? (
    <Button title="Show every sketch again" onClick={() => store.pickBranch(null)}>
      only {branch.name} <Icon name="close" />
    </Button>
  ) : (
    <span class="ax-faint">{leaves > 0 && `${leaves} sketch${leaves === 1 ? '' : 'es'}`}</span>
  );
  if (!sketches)
    return (
      <Panel name="Sketch tree" area="tree">
        <Empty>No sketches have been derived yet.</Empty>
      </Panel>
    );
  return (
    <Panel name="Sketch tree" area="tree" tools={tools}>
      <Answered answer={tree}>
        {(value) => (
          <div class="ax-derivation">
            {value.graph.length > 0 && (
              <aside>
                <GraphView nodes={value.graph} />
              </aside>
            )}
            <Drawing tree={value} />
          </div>
        )}
      </Answered>
    </Panel>
  );
}

interface Tally {
  trials: number;
  /** The task's best program if it is of this sketch, or else the one with the least time. */
  best?: Timed;
  /** Trials by latency, on a log scale from the run's fastest to its slowest. */
  bins: number[];
}

function useTallies(): Map<number, Tally> {
  const store = useStore();
  const [shown, best] = [store.shown.value, store.best.value?.trial];
  return useMemo(() => {
    const [low, high] = extent(shown.filter(isTimed).map((trial) => trial.latency));
    const tallies = new Map<number, Tally>();
    for (const trial of shown) {
      const tally: Tally = tallies.get(trial.sketch) ?? {
        trials: 0,
        bins: Array(BINS).fill(0),
      };
      tallies.set(trial.sketch, tally);
      tally.trials++;
      if (!isTimed(trial)) continue;
      const leads =
        tally.best?.number !== best && trial.latency < (tally.best?.latency ?? Infinity);
      if (leads || trial.number === best) tally.best = trial;
      const position = Math.log(trial.latency / low) / (Math.log(high / low) || 1);
      tally.bins[Math.min(BINS - 1, Math.floor(position * BINS))]++;
    }
    return tallies;
  }, [shown, best]);
}

function edgePath(from: Placed, to: Placed): string {
  if (from.x === to.x || from.y === to.y) return `M${from.x} ${from.y}L${to.x} ${to.y}`;
  return `M${from.x} ${from.y}V${to.y - 8}q0 8 8 8H${to.x}`;
}

function Drawing({ tree }: { tree: Tree }) {
  const store = useStore();
  const { ref, width, height } = useSize();
  const tallies = useTallies();
  const leafWidth = store.trials.value.length || store.run.value?.timed ? LEAF_WIDTH : 44;
  const layout = useMemo(
    () => layOut(tree.nodes, width - leafWidth - 8, height),
    [tree, width, height, leafWidth],
  );
  const { nodes } = layout;

  // The path to the selection is drawn in its sketch's colour.
  const sketch = store.showsBranch.value ? undefined : store.current.value?.sketch;
  const end = store.showsBranch.value
    ? nodes[store.branch.value?.node ?? 0]
    : nodes.find((node) => node.sketch === sketch);
  const lit = new Set<Placed>();
  for (let node = end; node; node = nodes[node.parent ?? -1]) lit.add(node);
  const colour = end?.sketch == null ? 'var(--ax-accent)' : store.sketch(end.sketch).colour;
  useEffect(() => {
    const view = ref.current as HTMLElement;
    if (end) view.scrollTop = Math.min(end.y - 16, Math.max(view.scrollTop, end.y + 16 - height));
  }, [end?.id, height]);
  const edges = nodes
    .filter((node) => node.parent !== null)
    .sort((a, b) => +lit.has(a) - +lit.has(b));

  return (
    <div class="ax-scroll" ref={ref}>
      <div
        class={`ax-tree${layout.sideways ? ' ax-sideways' : layout.stacked ? ' ax-stacked' : ''}`}
        style={{ height: `${layout.height}px`, '--ax-lit': colour }}
      >
        <svg aria-hidden="true">
          {edges.map((node) => (
            <path
              key={node.id}
              class={lit.has(node) ? 'ax-lit' : ''}
              d={edgePath(nodes[node.parent as number], node)}
            />
          ))}
          {nodes.map((node) => (
            <circle
              key={node.id}
              class={lit.has(node) ? 'ax-lit' : ''}
              cx={node.x}
              cy={node.y}
              r={4}
              style={
                node.sketch === null
                  ? {}
                  : {
                      fill: store.sketch(node.sketch).colour,
                      stroke: store.sketch(node.sketch).colour,
                    }
              }
            />
          ))}
        </svg>
        {nodes.map((node) => (
          <Node
            key={node.id}
            node={node}
            layout={layout}
            leafWidth={leafWidth}
            tally={tallies.get(node.sketch ?? -1)}
          />
        ))}
      </div>
    </div>
  );
}

function Node(props: { node: Placed; layout: Layout; leafWidth: number; tally?: Tally }) {
  const { node, layout, leafWidth, tally } = props;
  const store = useStore();
  const chosen = store.branch.value?.node === node.id;
  const name = node.sketch === null ? node.rule : store.sketch(node.sketch).name;
  const choose = () => store.pickBranch({ node: node.id, name, sketches: new Set(node.sketches) });
  const row = { top: `${node.y - layout.rowHeight / 2}px`, height: `${layout.rowHeight}px` };
  const from = node.parent === null ? -3 : layout.nodes[node.parent].x;
  const span = layout.sideways
    ? { left: `${from + 7}px`, width: `${node.x - from}px` }
    : { left: `${node.x - 8}px`, right: `${node.sketch === null ? 4 : leafWidth + 4}px` };
  const resting = store.sketch(node.sketch ?? -1).off;
  return (
    <>
      <button
        type="button"
        class={node.parent === null ? 'ax-rule ax-root' : 'ax-rule'}
        style={{ ...row, ...span }}
        aria-pressed={chosen}
        title={`${node.rule} ${detail(node)}`}
        onClick={choose}
      >
        <span>{node.rule}</span> <small>{detail(node)}</small>
      </button>
      {node.sketch !== null && (
        <button
          type="button"
          class={resting ? 'ax-leaf ax-off' : 'ax-leaf'}
          aria-pressed={chosen}
          onClick={choose}
          aria-label={`Sketch ${name}`}
          title={`${name}: ${count(tally?.trials ?? 0, 'trial')}${resting ? '; switched off' : ''}. The bars count trials from fastest to slowest.`}
          style={{
            ...row,
            width: `${leafWidth}px`,
            ...(layout.sideways ? { left: `${node.x + 7}px` } : { right: '2px' }),
          }}
        >
          <SketchChip index={node.sketch} />
          {leafWidth === LEAF_WIDTH && (
            <>
              <Histogram bins={tally?.bins ?? []} colour={store.sketch(node.sketch).colour} />
              <span class="ax-faint">{resting ? 'off' : compact(tally?.trials ?? 0)}</span>
              <b>{tally?.best ? <Outcome trial={tally.best} /> : '–'}</b>
            </>
          )}
        </button>
      )}
    </>
  );
}

function Histogram({ bins, colour }: { bins: number[]; colour: string }) {
  const most = Math.max(1, ...bins);
  const bars = bins.map((trials, bin) =>
    trials ? `M${bin * 3 + 1.5} 14v${-1.5 - (11.5 * trials) / most}` : '',
  );
  return (
    <svg width={BINS * 3} height={15} aria-hidden="true">
      <path d={bars.join('')} stroke={colour} stroke-width={2.4} />
      <path d={`M0 14.5h${BINS * 3}`} class="ax-axis" />
    </svg>
  );
}
