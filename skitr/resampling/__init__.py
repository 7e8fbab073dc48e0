"""Splitters, cross-fitting, leave-one-out and its shortcuts."""
