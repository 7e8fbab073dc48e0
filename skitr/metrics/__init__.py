"""Uplift metrics, and scorers for model selection."""

from skitr.metrics.leaderboard import make_leaderboard
from skitr.metrics.squared_error import effect_scorer, outcome_scorer
from skitr.metrics.uplift import auuc_score, qini_score, uplift_at_k
from skitr.metrics.uplift_curve import UpliftCurve, evaluate_uplift
from skitr.metrics.uplift_scorer import make_uplift_scorer
from skitr.metrics.value import value_scorer

__all__ = [
    "UpliftCurve",
    "auuc_score",
    "effect_scorer",
    "evaluate_uplift",
    "make_leaderboard",
    "make_uplift_scorer",
    "outcome_scorer",
    "qini_score",
    "uplift_at_k",
    "value_scorer",
]
