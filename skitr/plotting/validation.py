"""Argument validation for the plotting functions."""

from typing import Any


def check_type(name: str, value: Any, is_valid: bool, expected: str) -> None:
    """Raise TypeError for the parameter `name` unless `is_valid`."""
    if not is_valid:
        raise TypeError(f"{name} must be {expected}; got {type(value).__name__}.")
