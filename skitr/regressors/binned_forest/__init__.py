"""A compiled random forest on binned covariates."""
