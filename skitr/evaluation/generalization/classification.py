"""A classifier's error as a mean 0-1 loss."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skitr.data.recommendations import to_label_array
from skitr.data.regression_data import RegressionData
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.utils.isolation import call_isolated
from skitr.utils.labels import find_label_indices, find_near_duplicates
from skitr.utils.messages import format_values
from skitr.utils.types import Estimator, FloatArray, IntArray, Labels, Table


class ClassificationProblem(DecisionProblem):
    """A problem with 0-1 loss."""

    measure = "error"
    model_noun = "classifier"

    def compute_losses(self, decisions: IntArray) -> FloatArray:
        """Return 1 for each misclassification."""
        return np.not_equal(decisions, self.observed).astype(np.float64)

    def predict_decisions(self, rule: Any, X: Table) -> IntArray:
        """Return the predicted class indices, with -1 for a class absent from y."""
        if not (hasattr(rule, "predict") or callable(rule)):
            raise TypeError(
                f"Pass a fitted classifier or a function of X; got {rule!r}."
            )
        predicted = call_isolated(rule, "predict", X)
        if np.shape(predicted) != (len(X),):
            raise ValueError(
                f"The classifier must return one label for each of the {len(X):,} "
                f"rows, but it returned shape {np.shape(predicted)}."
            )
        predicted = to_label_array(predicted)
        decisions = find_label_indices(self.labels, predicted)
        unknown = pd.unique(predicted[decisions < 0])
        classes = getattr(rule, "classes_", predicted)
        # A small test set may lack a class, so only implausible labels are rejected.
        if len(unknown) and (
            find_label_indices(self.labels, classes).max() < 0
            or pd.isna(unknown).any()
            or has_fractions(unknown)
            or find_near_duplicates([*self.labels, *unknown])
        ):
            raise ValueError(
                f"The classifier returns {format_values(unknown)}, but y has the "
                f"labels {format_values(self.labels)}. It must return labels, coded as "
                "in y. To evaluate a treatment rule, build y with make_target."
            )
        return decisions

    def fit_clone(self, estimator: Estimator, rows: IntArray) -> Estimator:
        """Fit a clone, passing the groups if it accepts them."""
        data = RegressionData(self.X, self.labels[self.observed], groups=self.groups)
        return data.take(rows).fit(estimator)

    def compute_limit(self, side: int, level: float, mean: Any, variance: Any) -> Any:
        """Return the Clopper-Pearson limit, or its cluster-robust analog."""
        offset, tail = float(side < 0), (1 - level) / 2
        rate = np.clip(mean + offset, 0, 1)
        n_complement = np.maximum((1 - rate) * len(self), 1e-300)
        exact = special.betaincinv(rate * len(self) + 1, n_complement, 1 - tail)
        if self.groups is None:
            return exact - offset
        # The exact upper limit for 0 events in n_units trials sets the asymmetry.
        zero_limit = 1 - tail ** (1 / self.n_units)
        shift = zero_limit / 2 * np.maximum(1 - rate / max(zero_limit, 0.5), 0)
        critical_value = self.distribution.compute_critical_value(level)
        margin = np.sqrt(critical_value**2 * variance + shift**2)
        return np.clip(rate + shift + margin, exact, 1) - offset

    def convert_interval(
        self, low: float, high: float, decisions: IntArray, level: float
    ) -> tuple[float, float]:
        """Clip the interval to [0, 1]."""
        return max(0.0, float(low)), min(1.0, float(high))


def has_fractions(labels: Labels) -> bool:
    """Return whether any value is a non-integer float, and so not a class label."""
    return labels.dtype.kind == "f" and bool((labels != np.round(labels)).any())
