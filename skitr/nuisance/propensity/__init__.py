"""Propensities estimated from observational data."""
