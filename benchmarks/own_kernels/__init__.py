"""Kernels that no library has, each as its author would write it in TE and in PyTorch."""
