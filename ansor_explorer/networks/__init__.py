"""Whole networks: cut into tasks, and put together again from the tuned programs.

In a process of its own, `frontends` turns a model into Relax, and `reading` turns that into one
large `flow` of our nodes. `layouts` and `fusion` rewrite the flow, and `cutting` makes the
`parts` that a `model.Network` holds. `assembly` builds them into one executable.
"""
