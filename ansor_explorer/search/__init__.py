"""The search: it is handed a `Measurer`, and tells what it does as journal events.

Begin with `loop`, which is figure 4 of the paper. Then:

- `policy`, `parts`: a user's keywords, and the rules, proposers and ranker that they choose.
- `plan`: one round, and what a proposer is. The paper's are `sampling` (4.2) and `evolution` (5.1).
  Ours are `construction`, `descent` and `transfer`.
- `ranking` (5.2) scores the proposals, `trials` measures them, and `scheduler` (6) picks the task.
"""
