"""PyTorch code in. The `tracer` looks each operator up in the table of `lowerings`, then among the
`decompositions`, and else makes it a `foreign` step.
"""
