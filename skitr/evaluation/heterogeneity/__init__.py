"""Tests and estimates of treatment effect heterogeneity."""
