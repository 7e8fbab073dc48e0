"""Residual weighted learning: classification of arms, weighted by residuals."""
