"""Kernels at run time: devices, calls on the user's arrays, and shared libraries."""
