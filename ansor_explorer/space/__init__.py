"""The search space: sections 4 and 5.1 of the Ansor paper, and what we add to them.

Read in this order:

- `analysis`: the questions that rules ask about a stage.
- `rule`, `paper_rules`, `tiling`, `tree`: rules turn a `Draft` into sketches, and the tree keeps
  every verdict.
- `choices`, `annotation`, `sketch`: a sketch plus decisions is a program, a `Candidate`.
- `mutation`, `crossover`: new candidates from old ones.
- `register_tile`, `vector_reduction`, `vector_annotation`: the default policy's additions.
- `space`: which rules, annotations and mutations a policy uses on which hardware.
"""
