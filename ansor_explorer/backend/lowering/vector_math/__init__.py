"""Elementary functions as arithmetic, which runs in SIMD lanes; a call to the C library does not.

Each formula serves float32 and float64. It moves its argument into a short interval, evaluates a
polynomial there, and moves the result back. docs/lowering.md has the accuracy of each.
"""
