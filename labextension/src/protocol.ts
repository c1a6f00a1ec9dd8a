/** The JSON that `ansor_explorer/views/` answers with. Each view is a file in `questions/`. */

export interface Trial {
  number: number;
  task: number;
  sketch: number;
  origin: string;
  predicted: number | null;
  status: string;
  /** Python sends its first timing. The store puts the latest in its place. */
  latency: number | null;
  /** Seconds into the search. */
  at: number;
}

export interface SketchInfo {
  name: string;
  colour: string;
  off: boolean;
}

export interface Best {
  at: number;
  trial: number;
  seconds: number;
  /** Whether its output was compared with any finite value; null in another tool's log. */
  checked: boolean | null;
}

/** Some trials timed again, side by side. */
export interface Retiming {
  /** At which times were shown from then on. */
  pace: number;
  at: number;
  seconds: Record<number, number>;
  /** From then on, the share by which timings from different moments may differ and mean nothing. */
  noise: number;
}

export interface Baseline {
  at: number;
  name: string;
  seconds: number;
  untuned: boolean;
  /** It was cut short, and takes longer than this. */
  atLeast: boolean;
}

export interface Task {
  name: string;
  target: string;
  device: string;
  flops: number | null;
  /** The names of its open sizes. */
  sizes: string[];
  weight: number;
  peaks: { at: number; peak: number; unit: string; bandwidth: number }[];
  /** Every timing of them, in order. One that failed has no seconds. */
  /** The machine's slowness, at which all these times are given. A trial's first has yet to be. */
  pace: number;
  baselines: Baseline[];
  retimings: Retiming[];
  leastNoise: number;
  /** Each trial that took the lead, in order. */
  bests: Best[];
  sketches: SketchInfo[];
  waiting: { sketch: number; predicted: number | null }[];
  /** Changes when the rounds are worth asking for again. */
  revision: string;
}

export type Action =
  | 'pause'
  | 'step'
  | 'resume'
  | 'stop'
  | 'extend'
  | 'steer'
  | 'measure'
  | 'profile'
  | 'sample'
  | 'edit'
  | 'download'
  | 'compare';

export interface Run {
  /** Changes when the file is replaced by another run. */
  id: string;
  title: string;
  /** The run file, if a search in this kernel writes it. */
  file: string;
  state: string;
  phase: string;
  /** Why it ended, or what it waits for. */
  message: string;
  notes: string[];
  rivals: Rival[];
  elapsed: number;
  /** What the horizontal axis can show: logs of other tools may have no clock. */
  timed: boolean;
  budget: { seconds: number | null; trials: number | null };
  tasks: Task[];
  networks: Network[];
}

/** Another search that is running on the machine. */
export interface Other {
  title: string;
  path: string;
  /** Whether it is in this kernel. */
  here: boolean;
}

export interface Update {
  run: Run;
  others?: Other[];
  actions: Action[];
  /** How many trials come before these. */
  since: number;
  trials: { [Column in keyof Trial]: Trial[Column][] };
}

/** One line of a listed loop nest. */
export interface Line {
  depth: number;
  kind: 'loop' | 'body' | 'buffer' | 'pragma';
  /** `for`, an annotation, or a buffer's scope. */
  keyword: string;
  text: string;
  /** A comment on the stage that begins here. */
  note?: string;
  extent?: string;
  /** The decision that set this line, in words. */
  decision?: string;
  bytes?: number;
  /** The fastest memory that holds `bytes`. */
  fits?: string;
  changed?: boolean;
}

export interface Fact {
  name: string;
  value: string;
  help: string;
}

export interface Program {
  lines: Line[];
  /** Why there are no lines, if there are none. */
  missing: string;
  facts: Fact[];
  decisions: { name: string; value: string }[];
  parents: number[];
  error: string;
  spread: number | null;
  disturbed: boolean;
  outputError: number | null;
  sources: { kind: string; name: string }[];
  /** The names of the tabs that Python fills in. */
  tables: string[];
}

export interface Table {
  caption: string;
  columns: string[];
  rows: string[][];
}

export interface TreeNode {
  parent: number | null;
  rule: string;
  stage: string;
  /** Which of the rule's results it is. */
  label: string;
  sketch: number | null;
}

export interface GraphNode {
  name: string;
  shape: string;
  formula: string;
  reads: number[];
}

export interface Tree {
  /** Parents come before their children. */
  nodes: TreeNode[];
  graph: GraphNode[];
}

export interface Verdict {
  rule: string;
  applied: boolean;
  reason: string;
}

export interface Derivation {
  /** The rules from the root to this node, each with those that were passed over beside it. */
  path: { rule: string; stage: string; label: string; reason: string; others: Verdict[] }[];
  lines: Line[];
  steps: string[];
  size: string;
}

export interface Frame {
  step: string;
  lines: Line[];
}

export interface TiledTensor {
  name: string;
  shape: number[];
  written: boolean;
  /** The dimensions before this one run down the picture, the others across it. */
  fold: number;
  origin: number[];
  /** For each loop, how far one iteration of it moves the tile in each dimension. */
  moves: number[][];
  /** For each loop, the tile that one iteration of it touches. */
  tiles: number[][];
}

export interface Tiles {
  stage: string;
  loops: { name: string; extent: number; annotation: string; bytes: number; fits: string }[];
  /** The loop to show first. */
  start: number;
  tensors: TiledTensor[];
  /** A sentence on the tile of the matrix instruction, if it uses one. */
  instruction: string;
}

export interface Share {
  name: string;
  value: number;
}

export interface Profile {
  /** What limits it, and how near it is to that, in words. */
  limit: string;
  stages: Share[];
  /** The share of its time that each line of its nest takes. */
  lines: number[];
  /** How the shares were found, or why there are none. */
  sampling: string;
  without: { name: string; value: string }[];
}

export interface Why {
  /** What limits it, in words, and each cause's share of its modelled time. */
  limit: string;
  shares: Share[];
  summary: string;
  contributions: { name: string; value: number }[];
}

export interface Ancestor {
  trial: number | null;
  origin: string;
  changes: string[];
  predicted: number | null;
  /** How many crossovers away from the main line. */
  branch: number;
}

/** A kind of token, and a run of text. */
export type Token = [string, string];

export interface Listing {
  name: string;
  lines: Token[][];
  /** For each line, the statements of the TIR that it belongs to or holds. */
  statements: number[][];
}

export interface Linked {
  definition: Listing;
  /** The statements of each of the program's lines. */
  nest: number[][];
  tir: Listing;
  /** Assembly or CUDA. */
  lowest: Listing;
  /** The first and last line of each of its innermost loops, the hottest first. */
  loops: [number, number][];
}

export interface Code {
  tokens: Token[];
  /** The first and last line of the hot loop. */
  hot: [number, number] | null;
  /** The line to open at. */
  line: number;
  facts: Fact[];
}

export interface Knob {
  id: string;
  group: string;
  name: string;
  value: string;
  options: string[];
}

/** Knobs and their new values, in the order that they were set. */
export type Changes = [string, string][];

export interface Edit {
  knobs: Knob[];
  lines: Line[];
  before: number | null;
  predicted: number | null;
  /** Why the edited program cannot be measured, if it cannot. */
  problem: string;
}

export interface Round {
  round: number;
  at: number;
  pairwise: number | null;
  recall: number | null;
  /** The accuracy over the latest predictions up to this round. */
  running: number | null;
  /** Likewise for the analytic estimate alone, where a model has corrected it. */
  estimate: number | null;
  generations: { best: number; median: number }[];
  ranker: 'none' | 'estimate' | 'model';
  sampled: number;
  rejected: Record<string, number>;
  ranked: number;
  measured: number;
}

export interface Decisions {
  axes: { name: string; ticks: string[] }[];
  /** A trial's number, then its tick on each axis. */
  rows: number[][];
}

export interface Sizes {
  label: string;
  points: { name: string; at: number; flops: number }[];
  /** The trial itself, the programs that it dispatches to, and the library. */
  curves: { name: string; trial: number | null; seconds: number[] }[];
  ranges: { trial: number; upTo: number | null }[];
}

export interface Roofline {
  peak: number;
  /** The instruction that reaches the peak, or `float32`. */
  unit: string;
  bandwidth: number;
  intensity: number;
}

export interface Failure {
  status: string;
  reason: string;
  error: string;
  trials: number[];
}

export interface Schedule {
  rounds: { at: number; task: number; reason: string }[];
  /** The modelled seconds of fetching what the cache cannot hold between tasks. */
  reloading: number;
}

export interface Network {
  name: string;
  seconds: number | null;
  /** Why it has no time. */
  problem: string;
  /** What its check found, if it passed one. */
  check: string;
  checkedAgainst: string;
  disturbed: boolean;
  untuned: string[];
  untunedSeconds: number;
  rivals: { name: string; seconds: number | null; tie: boolean; error: string }[];
}

export interface Rival {
  name: string;
  tasks: { name: string; curve: { at: number; count: number; seconds: number }[] }[];
}

export interface Catalogue {
  entries: { name: string; help: string; parameters: string; presets: Record<string, string> }[];
  targets: string[];
  policies: string[];
  seconds: number;
}

type Nothing = Record<string, never>;

/** Every question and command: its arguments, then its answer. */
export interface Views {
  update: [{ since: number }, Update];
  tree: [{ task: number }, Tree];
  derivation: [{ task: number; node: number }, Derivation];
  sample: [{ task: number; sketch: number; seed: number }, Line[]];
  program: [{ trial: number }, Program];
  untuned: [{ task: number }, Fact[]];
  steps: [{ trial: number }, Frame[]];
  tiles: [{ trial: number }, Tiles];
  why: [{ trial: number }, Why];
  lineage: [{ trial: number }, Ancestor[]];
  table: [{ trial: number; name: string }, Table];
  code: [{ trial: number; kind: string }, Code];
  linked: [{ trial: number }, Linked];
  profile: [{ trial: number }, Profile];
  edit: [{ trial: number; changes: Changes }, Edit];
  rounds: [{ task: number }, Round[]];
  decisions: [{ task: number; sketch: number }, Decisions];
  sizes: [{ trial: number }, Sizes];
  roofline: [{ task: number }, Roofline];
  failures: [{ task: number }, Failure[]];
  schedule: [Nothing, Schedule];
  neighbours: [Nothing, string[]];
  compare: [{ path: string }, Rival];
  download: [{ rivals: Rival[] }, { name: string; text: string }];
  catalogue: [Nothing, Catalogue];
  start: [{ workload: string; target: string; policy: string; seconds: number }, null];
  pause: [Nothing, null];
  step: [Nothing, null];
  resume: [Nothing, null];
  stop: [Nothing, null];
  stop_other: [{ path: string }, null];
  extend: [{ seconds: number }, null];
  steer: [{ task: number; off: string[] }, null];
  measure: [{ trial: number; changes: Changes }, number];
}

/** What every tab of the Program panel is given. */
export interface Subject {
  trial: Trial;
  program: Program;
}

export type Reply = { answer: unknown } | { error: string };

/** What carries questions to Python: the widget's comm, the Jupyter server, or a baked page. */
export interface Connection {
  ask(view: string, args: object): Promise<Reply>;
  /** Why this connection cannot steer a search or measure. */
  readOnly?: string;
}
