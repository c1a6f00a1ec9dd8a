"""The search space: sections 4 and 5.1 of the Ansor paper, and what we add to them.

- `rule`, `tree`: rules make sketches of a `Draft`, and the tree keeps every verdict.
- `choices`, `sketch`, `checks`: a sketch plus decisions is a program, a `Candidate`.
- `ansor/`: the paper and nothing else. `analysis`, `rules` and `tiling` are 4.1, `annotation` is
  4.2, `mutation` and `crossover` are 5.1. The files named `gpu_` are its GPU side.
- `cpu/`, `gpu/`, `mutations`: our own rules, annotations and mutations.
- `space`: a `Recipe` lists which of all these to use. `search/parts.py` writes one for a policy.
"""
