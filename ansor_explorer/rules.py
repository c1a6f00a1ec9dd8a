"""Write a derivation rule of your own, and pass it as `rules=[MyRule()]`, or add an instruction.

See docs/search.md and docs/narrow-types.md.
"""

from .ir.instructions import Instruction, add_instruction
from .space.rule import Apply, ApplyAndStop, Draft, Rule, Skip

__all__ = ["Apply", "ApplyAndStop", "Draft", "Instruction", "Rule", "Skip", "add_instruction"]
