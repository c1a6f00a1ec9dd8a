"""The paper's search space: its rules (4.1), annotation (4.2), mutation and crossover (5.1)."""
