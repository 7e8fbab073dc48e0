"""Nuisance models: the outcome regression and the propensity."""
