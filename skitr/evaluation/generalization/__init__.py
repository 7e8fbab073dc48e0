"""Generalization error and value of fixed rules, linear rules and algorithms."""
