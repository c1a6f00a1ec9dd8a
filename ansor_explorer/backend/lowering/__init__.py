"""Lowering: from a loop nest straight to TVM's loop-level TIR, and on to machine code."""
