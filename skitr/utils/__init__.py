"""Validation, dataframe backends, labels, parallel loops and introspection."""
