/** The Program panel: the selected trial from every side, or the selected node of the tree. */

import { useEffect } from 'preact/hooks';
import { percent, score } from '../format';
import type { Fact, Program, Subject, Tree, Trial } from '../protocol';
import { useStore } from '../store';
import { type Answer, Answered, Empty, useAnswer } from '../ui/answer';
import { Nest } from '../ui/nest';
import { Button, Facts, Outcome, Panel, SketchChip, TrialLink, useTabs } from '../ui/panel';
import { CodeView } from './code';
import { DerivationPanel } from './derivation';
import { DiffView } from './diff';
import { EditView } from './edit';
import { LineageView } from './lineage';
import { ProfileButton, useProfile } from './profile';
import { StepsView } from './steps';
import { tableTabs } from './table';
import { TilesView } from './tiles';
import { WhyView } from './why';

export function ProgramPanel({ tree }: { tree: Answer<Tree> }) {
  const store = useStore();
  const trial = store.current.value;
  const node = store.showsBranch.value ? store.branch.value?.node : trial ? undefined : 0;
  if (node !== undefined && !tree.stale && tree.value?.nodes[node])
    return <DerivationPanel key={node} tree={tree.value} node={node} />;
  if (trial) return <TrialPanel trial={trial} />;
  return (
    <Panel name="Program" area="program">
      <Empty>The best program so far appears here. Click any point or row to see another.</Empty>
    </Panel>
  );
}

function TrialPanel({ trial }: { trial: Trial }) {
  const store = useStore();
  const { pinned, picked } = store;
  const answer = useAnswer('program', { trial: trial.number });
  const hasNest = !answer.value?.missing;
  const differs = !!store.trial(pinned.value) && pinned.value !== trial.number;
  const { tabs, View, choose } = useTabs<Subject>({
    Loops: hasNest && LoopsView,
    ...tableTabs(answer.value?.tables ?? []),
    Steps: StepsView,
    Tiles: hasNest && TilesView,
    Why: hasNest && WhyView,
    Lineage: hasNest && LineageView,
    Code: hasNest && CodeView,
    Edit: hasNest && store.can('edit') && EditView,
    Diff: differs && DiffView,
  });
  useEffect(() => {
    if (differs) choose('Diff');
  }, [differs]);

  const { parents = [], error } = (!answer.stale && answer.value) || {};
  const best = store.best.value?.trial;
  const again = store.retimings.value.filter(({ seconds }) => trial.number in seconds).length;
  const title = (
    <>
      #{trial.number} <SketchChip index={trial.sketch} /> <Outcome trial={trial} />
    </>
  );
  return (
    <Panel name="Program" area="program" title={title} tools={tabs}>
      <div class="ax-bar ax-about">
        <span class="ax-grow ax-faint">
          {trial.number === best && <b>★ best · </b>}
          {trial.origin}
          {parents.length > 0 && ' from '}
          {parents.map((parent) => (
            <span key={parent}>
              <TrialLink number={parent} />{' '}
            </span>
          ))}
          {trial.predicted !== null && ` · predicted ${score(trial.predicted)}`}
          {again > 0 && ` · timed\u00a0${again > 1 ? `${again + 1}\u00a0times` : 'twice'}`}
          {store.isUnconfirmed(trial) && ' · not confirmed beside the best'}
        </span>
        {picked.value !== null && (
          <Button title="Show whichever program is best" onClick={() => store.pick(null)}>
            Follow best
          </Button>
        )}
        <Button
          pressed={pinned.value !== null}
          title="Pin this program, then pick another to see how they differ"
          onClick={() => {
            pinned.value = pinned.value === null ? trial.number : null;
          }}
        >
          {pinned.value === null ? 'Pin' : `Unpin #${pinned.value}`}
        </Button>
      </div>
      {error && <pre class="ax-error ax-brief">{error}</pre>}
      <Answered answer={answer}>{(program) => <View trial={trial} program={program} />}</Answered>
    </Panel>
  );
}

function conditions({ spread, disturbed, outputError }: Program): Fact[] {
  const facts = [];
  if (spread !== null)
    facts.push({
      name: 'spread of its first timing',
      value: `${percent(spread)}${disturbed ? ',\u00a0busy' : ''}`,
      help: 'From the fastest repeat to the slowest, over the median',
    });
  if (outputError !== null)
    facts.push({
      name: 'output error',
      value: outputError ? outputError.toExponential(0) : 'none',
      help: 'The largest difference from the definition, relative to the size of the output',
    });
  return facts;
}

function LoopsView({ trial, program }: Subject) {
  const profile = useProfile(trial);
  const sampled = !!profile?.stages.length && profile.lines.length === program.lines.length;
  return (
    <div class="ax-scroll">
      <div class="ax-split ax-annotated">
        <Nest lines={program.lines} shares={sampled ? profile?.lines : undefined} />
        <div>
          <ProfileButton trial={trial} />
          <Facts facts={[...program.facts, ...conditions(program)]} />
          <p class="ax-padded ax-faint ax-key">
            <mark>Marked</mark> extents were chosen by the search. Beside each loop: the data that
            it touches, and where that fits.{sampled && ' Then its measured share of the time.'}
          </p>
        </div>
      </div>
    </div>
  );
}
