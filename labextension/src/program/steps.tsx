/** Steps: a slider from the naive nest to this program, with what each step changed. */

import { useState } from 'preact/hooks';
import type { Subject } from '../protocol';
import { Answered, useAnswer } from '../ui/answer';
import { diffLines, Nest, StepList } from '../ui/nest';
import { IconButton } from '../ui/panel';

export function StepsView({ trial, program }: Subject) {
  const [wanted, setWanted] = useState(0);
  return (
    <Answered answer={useAnswer('steps', { trial: trial.number })}>
      {(frames) => {
        if (program.missing)
          return (
            <div class="ax-scroll">
              <p class="ax-padded ax-faint">{program.missing}</p>
              <StepList steps={frames.map(({ step }) => step)} />
            </div>
          );
        const index = Math.min(wanted, frames.length - 1);
        const { step, lines } = frames[index];
        return (
          <>
            <div class="ax-bar">
              <IconButton
                icon="back"
                label="Previous step"
                onClick={() => setWanted(Math.max(0, index - 1))}
              />
              <IconButton icon="forward" label="Next step" onClick={() => setWanted(index + 1)} />
              <input
                type="range"
                class="ax-grow"
                aria-label="Step"
                max={frames.length - 1}
                value={index}
                onInput={(event) => setWanted(event.currentTarget.valueAsNumber)}
              />
              <span>
                step {index} of {frames.length - 1}
              </span>
            </div>
            <p class="ax-padded ax-step">
              <code>{step}</code>
            </p>
            <div class="ax-scroll">
              <Nest
                reveal={index}
                lines={index ? diffLines(frames[index - 1].lines, lines) : lines}
              />
            </div>
          </>
        );
      }}
    </Answered>
  );
}
