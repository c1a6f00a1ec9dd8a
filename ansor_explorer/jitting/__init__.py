"""`ax.jit` and the `torch.compile` backend: a function is traced, searched once and remembered.

`function` dispatches a call, and `guards` say whether an earlier trace still holds. `compiling`
makes a trace's kernel from what the `cache` has, by `refitting`, or by a search.
"""
