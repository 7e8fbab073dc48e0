"""Doubly robust pseudo-outcomes for censored and missing outcomes."""
