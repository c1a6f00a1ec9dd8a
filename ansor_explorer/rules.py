"""Write a derivation rule of your own, and pass it as `rules=[MyRule()]`.

class SplitRows(ax.rules.Rule):
    def condition(self, draft, stage):
        if stage.name != "C":
            return ax.rules.Skip("Only C has rows to split.")
        return ax.rules.Apply("C can be done a few rows at a time.")

    def apply(self, draft, stage):
        return [draft.tile("C", "i", levels=2)]
"""

from .space.rule import Apply, ApplyAndStop, Draft, Rule, Skip

__all__ = ["Apply", "ApplyAndStop", "Draft", "Rule", "Skip"]
