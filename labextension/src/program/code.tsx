/** Code: what TVM is given and what the machine runs. */

import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Code, Subject } from '../protocol';
import { Answered, Empty, useAnswer } from '../ui/answer';
import { Button, Facts, Tabs } from '../ui/panel';

export function CodeView({ trial, program }: Subject) {
  const [wanted, choose] = useState('');
  const [copied, setCopied] = useState<unknown>(null);
  const source = program.sources.find(({ name }) => name === wanted) ?? program.sources.at(0);
  const answer = useAnswer('code', source ? { trial: trial.number, kind: source.kind } : null);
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
          names={program.sources.map(({ name }) => name)}
          chosen={source.name}
          choose={choose}
        />
        {navigator.clipboard && (
          <Button disabled={!code} onClick={copy}>
            {code && copied === code ? 'Copied' : 'Copy'}
          </Button>
        )}
      </div>
      <Answered answer={{ value: code, error: answer.error }} waiting="Asking TVM…">
        {(listed) => <Listing {...listed} />}
      </Answered>
    </>
  );
}

function Listing({ tokens, facts, line }: Code) {
  const ref = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    const view = ref.current as HTMLElement;
    view.scrollTop = Math.max(0, line - 4) * Number.parseFloat(getComputedStyle(view).lineHeight);
  }, [tokens]);
  return (
    <>
      {facts.length > 0 && <Facts facts={facts} />}
      <pre class="ax-scroll ax-code ax-padded" ref={ref}>
        {tokens.map(([kind, text], index) =>
          kind ? (
            <span key={index} data-token={kind}>
              {text}
            </span>
          ) : (
            text
          ),
        )}
      </pre>
    </>
  );
}
