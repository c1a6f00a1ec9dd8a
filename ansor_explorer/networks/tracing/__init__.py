"""PyTorch and NumPy code, lowered straight to a flow while it runs on its example.

`pytorch/`, and `ndarrays` with `numpy_functions`, watch each operator and say what it computes.
They say it with the `operators`, which make `arrays`: functions from indices to `values`. A
`builder` stores those as nodes. `memory` follows views and writes in place, so that no view needs a
rule. A `trace` ends as the parts of a network, and `structure` finds the tensors in any argument.
"""
