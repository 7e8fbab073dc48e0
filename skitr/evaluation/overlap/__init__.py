"""Overlap and covariate balance in observational data."""
