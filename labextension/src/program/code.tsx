/** Code: what TVM is given and what the machine runs. */

import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Code, Subject, Token } from '../protocol';
import { Answered, Empty, useAnswer } from '../ui/answer';
import { Button, Facts, Tabs } from '../ui/panel';
import { Tokens } from '../ui/tokens';
import { LinkedView } from './linked';

const LINKED = 'Linked';

export function CodeView({ trial, program }: Subject) {
  const [wanted, choose] = useState('');
  const [copied, setCopied] = useState<unknown>(null);
  const source = program.sources.find(({ name }) => name === wanted) ?? program.sources.at(0);
  const isLinked = wanted === LINKED;
  const answer = useAnswer(
    'code',
    source && !isLinked ? { trial: trial.number, kind: source.kind } : null,
  );
  if (!source) return <Empty>The file does not say which machine this program is for.</Empty>;
  const code = answer.stale ? undefined : answer.value;
  const copy = async () => {
    await navigator.clipboard.writeText(code?.tokens.map(([, text]) => text).join('') ?? '');
    setCopied(code);
  };
  return (
    <>
      <div class="ax-bar ax-sources">
        <Tabs
          names={[...program.sources.map(({ name }) => name), LINKED]}
          chosen={isLinked ? LINKED : source.name}
          choose={choose}
        />
        {isLinked && <span class="ax-faint ax-key">Point at a line; click to go to its code.</span>}
        {navigator.clipboard && !isLinked && (
          <Button disabled={!code} onClick={copy}>
            {code && copied === code ? 'Copied' : 'Copy'}
          </Button>
        )}
      </div>
      {isLinked ? (
        <LinkedView trial={trial} program={program} />
      ) : (
        <Answered answer={{ value: code, error: answer.error }} waiting="Asking TVM…">
          {(listed) => <Listing {...listed} />}
        </Answered>
      )}
    </>
  );
}

/** The tokens of the lines from one up to another. */
function lines(tokens: Token[], from: number, to: number): Token[] {
  let line = 0;
  return tokens.flatMap(([kind, text]): Token[] => {
    const kept = text.split(/(?<=\n)/).filter((piece) => {
      const inside = from <= line && line < to;
      if (piece.endsWith('\n')) line += 1;
      return inside;
    });
    return kept.length ? [[kind, kept.join('')]] : [];
  });
}

function Listing({ tokens, facts, line, hot }: Code) {
  const ref = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    const view = ref.current as HTMLElement;
    view.scrollTop = Math.max(0, line - 4) * Number.parseFloat(getComputedStyle(view).lineHeight);
  }, [tokens]);
  return (
    <>
      {facts.length > 0 && <Facts facts={facts} />}
      <pre class="ax-scroll ax-code ax-padded" ref={ref}>
        <Tokens tokens={hot ? lines(tokens, 0, hot[0]) : tokens} />
        {hot && (
          <span class="ax-hot" title="The hot loop">
            <Tokens tokens={lines(tokens, hot[0], hot[1] + 1)} />
          </span>
        )}
        {hot && <Tokens tokens={lines(tokens, hot[1] + 1, Infinity)} />}
      </pre>
    </>
  );
}
