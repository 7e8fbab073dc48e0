"""The DR-, R- and X-learner, which regress pseudo-outcomes on the covariates."""
