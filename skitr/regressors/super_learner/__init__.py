"""The super learner: a cross-validated, weighted average of models."""
