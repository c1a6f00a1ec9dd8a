/** Code in the colours that Python chose for it. */

import type { Token } from '../protocol';

export function Tokens({ tokens }: { tokens: Token[] }) {
  return (
    <>
      {tokens.map(([kind, text], index) =>
        kind ? (
          <span key={index} data-token={kind}>
            {text}
          </span>
        ) : (
          text
        ),
      )}
    </>
  );
}
