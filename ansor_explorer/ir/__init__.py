"""Programs as immutable values, free of TVM.

A `graph` of `expr`essions says what to compute. `steps` rewrite its naive loop `nest` into a
program, `bounds` works out every loop's extent, and `printing` lists the result.
"""
