"""A program as a TVM schedule. This is an export: no kernel of ours is built from it."""
