"""Definitions: TE tensors and PrimFuncs as our graph, and back."""
