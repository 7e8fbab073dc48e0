"""The default outcome model: Bayesian model averaging over adaptive basis terms."""
