"""Write a derivation rule of your own, and pass it as `rules=[MyRule()]`. See docs/search.md."""

from .space.rule import Apply, ApplyAndStop, Draft, Rule, Skip

__all__ = ["Apply", "ApplyAndStop", "Draft", "Rule", "Skip"]
