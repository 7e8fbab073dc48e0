"""Plotting functions.

Each draws on `ax`, or on a new figure sized to the content, and returns the axes to
restyle or save: ``plot_comparison(result).figure.savefig("values.pdf")``.
"""

from skitr.plotting.comparison import plot_comparison
from skitr.plotting.composite import (
    plot_composite_r2,
    plot_composite_weights,
    plot_importance,
)
from skitr.plotting.curves import (
    plot_gain_curve,
    plot_learning_curve,
    plot_uplift_curve,
)
from skitr.plotting.decision_regions import plot_decision_regions
from skitr.plotting.effects import plot_effect_by_covariate, plot_sorted_effects
from skitr.plotting.flow_chart import plot_flow_chart
from skitr.plotting.forest import plot_forest
from skitr.plotting.heterogeneity import plot_gates, plot_heterogeneity, plot_toc
from skitr.plotting.minimax import plot_minimax
from skitr.plotting.overlap import plot_balance, plot_overlap
from skitr.plotting.super_learner import plot_super_learner
from skitr.plotting.survival import plot_survival_curves

__all__ = [
    "plot_balance",
    "plot_comparison",
    "plot_composite_r2",
    "plot_composite_weights",
    "plot_decision_regions",
    "plot_effect_by_covariate",
    "plot_flow_chart",
    "plot_forest",
    "plot_gain_curve",
    "plot_gates",
    "plot_heterogeneity",
    "plot_importance",
    "plot_learning_curve",
    "plot_minimax",
    "plot_overlap",
    "plot_sorted_effects",
    "plot_super_learner",
    "plot_survival_curves",
    "plot_toc",
    "plot_uplift_curve",
]
