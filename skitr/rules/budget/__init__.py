"""Budget-constrained treatment rules."""
