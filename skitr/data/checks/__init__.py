"""Checks for leakage, positivity violations and misaligned rows."""

# Defined outside this package, which imports the target modules that call them.
from skitr.data.arm_counts import check_arm_counts
from skitr.data.arm_order import check_arm_order

__all__ = ["check_arm_counts", "check_arm_order"]
