"""Targets: what TVM builds for, and what the search knows of that machine."""
