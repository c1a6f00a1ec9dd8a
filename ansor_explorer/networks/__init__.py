"""Whole networks: cut into tasks, and put together again from the tuned programs.

In a process of its own, `frontends` and `onnx` convert a model to Relax, and `reading` makes one
large `flow` of our nodes. `tracing` makes one of PyTorch or NumPy code. `layouts` and `fusion`
rewrite the flow, and `cutting` makes the `parts` that a `model.Network` holds. `assembly` builds
them into one executable; traced ones are called by `direct`.
"""
