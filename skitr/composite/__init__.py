"""Weighted composites of several outcomes, and treatment rules for them."""
