"""Transformers for covariates."""
