/** The compute graph, flowing down from its inputs. */

import type { GraphNode } from '../protocol';

const [BOX, GAP, LETTER] = [34, 18, 6.8];

export function GraphView({ nodes }: { nodes: GraphNode[] }) {
  const ranks: number[] = [];
  for (const node of nodes) ranks.push(Math.max(-1, ...node.reads.map((read) => ranks[read])) + 1);
  // An input sits just above its first reader.
  nodes.forEach((node, index) => {
    const readers = ranks.filter((_, other) => nodes[other].reads.includes(index));
    if (!node.reads.length && readers.length) ranks[index] = Math.min(...readers) - 1;
  });
  const column =
    24 +
    LETTER * Math.max(...nodes.flatMap(({ name, shape }) => [name.length, shape.length * 0.88]));
  const peers = (rank: number) => ranks.flatMap((each, index) => (each === rank ? [index] : []));
  const skips = nodes.some(({ reads }, index) =>
    reads.some((read) => ranks[index] - ranks[read] > 1),
  );
  const inner = column * Math.max(...ranks.map((rank) => peers(rank).length));
  const [width, height] = [
    inner + (skips ? 40 : 0),
    (Math.max(...ranks) + 1) * (BOX + GAP) - GAP + 2,
  ];
  const places = ranks.map((rank, index) => ({
    x: inner / 2 + (peers(rank).indexOf(index) - (peers(rank).length - 1) / 2) * column,
    y: 1 + rank * (BOX + GAP),
  }));
  const edge = (read: number, index: number) => {
    const [from, to] = [places[read], places[index]];
    const distance = ranks[index] - ranks[read];
    if (distance === 1)
      return `M${from.x} ${from.y + BOX}C${from.x} ${to.y - 4} ${to.x} ${to.y - GAP + 4} ${to.x} ${to.y}`;
    const [side, bend] = [column / 2 - 5, inner + Math.min(44, 12 * distance)];
    return `M${from.x + side} ${from.y + BOX / 2}C${bend} ${from.y + BOX} ${bend} ${to.y} ${to.x + side} ${to.y + BOX / 2}`;
  };
  return (
    <svg
      class="ax-graph"
      viewBox={`0 0 ${width} ${height}`}
      width={width}
      role="img"
      aria-label="Compute graph"
    >
      {nodes.flatMap(({ reads }, index) =>
        reads.map((read) => <path key={`${read} ${index}`} d={edge(read, index)} />),
      )}
      {nodes.map(({ name, shape, formula }, index) => (
        <g
          key={name}
          transform={`translate(${places[index].x} ${places[index].y})`}
          class={formula ? 'ax-stage' : ''}
        >
          <title>{formula || `${name} is an input`}</title>
          <rect x={5 - column / 2} width={column - 10} height={BOX} rx={6} />
          <text y={14}>{name}</text>
          <text y={27} class="ax-label">
            {shape}
          </text>
        </g>
      ))}
    </svg>
  );
}
