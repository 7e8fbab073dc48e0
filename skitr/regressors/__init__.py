"""Regressors, and their leave-one-out shortcuts."""

# ruff: noqa: F401
# Importing these modules registers their shortcuts.
from skitr.regressors import forest_shortcut, linear_shortcuts
