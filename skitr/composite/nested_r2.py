"""The nested cross-validated R² of a composite outcome."""

from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from skitr.composite.outcomes import Weighting, check_fully_observed
from skitr.composite.transformer import CompositeOutcome
from skitr.data.regression_data import RegressionData
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.utils.messages import check_level
from skitr.utils.types import FloatArray


@dataclass(frozen=True, repr=False, eq=False)
class CompositeR2:
    """The nested cross-validated R² of a composite outcome.

    Attributes
    ----------
    r2 : float
        The explained fraction of the composite's variance. It can be negative.
    ci_low, ci_high : float
        Its confidence interval. The upper end is never below 0.
    p_value : float
        One-sided, for the null that R² is 0 or less.
    table : DataFrame
        The same four statistics for each outcome alone, for the ``"standardized"`` sum
        and, unless that is the criterion, for the ``"optimal"`` or ``"minimax"`` one.
    fold_weights : DataFrame
        The standardized weights learned without each outer fold, to assess stability.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome, cross_validate_composite
    >>> from skitr.datasets import make_six_outcomes
    >>> cohort = make_six_outcomes(300)
    >>> result = cross_validate_composite(CompositeOutcome(Ridge()), cohort.X, cohort.Y)
    >>> result.table["r2"].idxmax()
    'optimal'
    """

    r2: float
    ci_low: float
    ci_high: float
    p_value: float
    table: pd.DataFrame
    fold_weights: pd.DataFrame

    def __repr__(self) -> str:
        return str(self.table.to_string(float_format="{:z.3f}".format))


@dataclass(frozen=True)
class RelativeError:
    """The ratio 1 - R², and the influence function of its logarithm."""

    ratio: float
    influence: FloatArray


class NestedFolds:
    """A composite's data and outer folds, shared by runs on modified covariates."""

    def __init__(
        self, composite: Any, X: Any, Y: Any, cv: Any, groups: Any, level: float
    ) -> None:
        if not isinstance(composite, CompositeOutcome):
            raise TypeError(
                f"composite must be a CompositeOutcome; got {composite!r}. Put any "
                "preprocessing inside its estimator."
            )
        check_level(level)
        check_fully_observed(Y)
        self.composite, self.cv, self.level = clone(composite), cv, level
        self.sample, self.outcomes = self.composite._validate_inputs(X, Y, groups)
        self.fold = self.composite._assign_folds(cv, Y, self.sample, self.outcomes)
        self.n_folds = int(self.fold.max()) + 1
        self._is_nested = composite.criterion == "r2" and len(self.outcomes.names) > 1
        if self._is_nested and self.n_folds < 3:
            raise ValueError(f"cv must have 3 folds or more; got {self.n_folds}.")

    def fit_folds(self, sample: RegressionData) -> tuple[list[Weighting], FloatArray]:
        """Return the weights learned without each fold, and out-of-fold predictions."""
        folds = range(self.n_folds)
        pairs = combinations(folds, 2) if self._is_nested else []
        omissions = [*((k,) for k in folds), *pairs]
        predictors = self.composite._fit_predictors(
            sample, self.cv, self.fold, omissions
        )
        weightings = [
            self.composite._learn_weights(
                sample.take(self.fold != k),
                self.outcomes.take_rows(self.fold != k),
                predictors.predict_out_of_fold((k,)) if self._is_nested else None,
            )
            for k in folds
        ]
        return weightings, predictors.predict_out_of_fold(())

    def compute_error(
        self, weightings: list[Weighting], predicted: FloatArray
    ) -> RelativeError:
        """Return the squared error relative to that of each fold's training mean."""
        observed, fitted = np.empty((2, len(self.fold)))
        for k, weighting in enumerate(weightings):
            rows = self.fold == k
            observed[rows] = weighting.combine_z_scores(self.outcomes.values[rows])
            fitted[rows] = weighting.combine_z_scores(predicted[rows])
        errors, deviations = np.square(observed - fitted), np.square(observed)
        if (weights := self.sample.weights) is not None:
            errors, deviations = (
                np.array([errors, deviations]) * weights / weights.max()
            )
        influence = errors / (errors.mean() or 1) - deviations / deviations.mean()
        return RelativeError(float(errors.mean() / deviations.mean()), influence)

    def summarize_r2(self, error: RelativeError) -> tuple[float, float, float, float]:
        """Return R², with the confidence limits and p-value from -log(1 - R²)."""
        value = -float(np.log(max(error.ratio, 1e-300)))
        _, *limits, p_value = self.summarize_estimate(value, -error.influence)
        low, high = (1 - np.exp(-np.array(limits))).tolist()
        # Without signal the estimate is negative, but no population R² is.
        return 1 - error.ratio, low, max(high, 0.0), p_value

    def summarize_estimate(
        self, value: float, influence: FloatArray
    ) -> tuple[float, float, float, float]:
        """Return the standard error, confidence limits and one-sided p-value."""
        # Without groups, the standard error is then sqrt(sum(influence**2)) / n.
        scaled = influence[None] * np.sqrt(1 - 1 / len(influence))
        distribution = ReferenceDistribution.from_groups(self.sample.groups)
        if (weights := self.sample.weights) is not None and np.ptp(weights):
            # A few heavy rows estimate the variance as poorly as a few groups do.
            by_weight = ReferenceDistribution.from_weights(weights)
            distribution = min(
                distribution, by_weight, key=attrgetter("degrees_of_freedom")
            )
        estimate = Estimate(value, scaled, self.sample.groups, distribution)
        test = estimate.compute_t_test()
        p_value = float(value < 1e-12) if test.std_error < 1e-12 else test.p_value
        return test.std_error, *estimate.compute_interval(self.level), p_value


def cross_validate_composite(
    composite: CompositeOutcome,
    X: Any,
    Y: Any,
    *,
    cv: Any = 10,
    groups: Any = None,
    level: float = 0.95,
) -> CompositeR2:
    """Estimate the composite's R² by nested cross-validation, with inference.

    The R² that selects the weights is optimistic, so the weights and the predictors
    are refitted without each outer fold. All layers share one partition, and each fit
    is made once: 175 of each member and outcome with ten folds, and 25 with five.

    Parameters
    ----------
    composite : CompositeOutcome
        Its `cv`, and that of a `SuperLearner` inside it, are replaced by the shared
        folds. Its `n_jobs`, `random_state` and `verbose` apply.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates.
    Y : table of shape (n_samples, n_outcomes), or a target
        Complete outcomes.
    cv : int, splitter or iterable of splits, default=10
        Three folds or more.
    groups : array-like of shape (n_samples,), default=None
        Clusters, each kept within one fold. The interval is then cluster-robust.
    level : float, default=0.95
        The confidence level.

    Returns
    -------
    result : CompositeR2
        With `r2`, `ci_low`, `ci_high`, `p_value` and `table`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import CompositeOutcome, cross_validate_composite
    >>> from skitr.datasets import make_six_outcomes
    >>> cohort = make_six_outcomes(1000)
    >>> result = cross_validate_composite(CompositeOutcome(Ridge()), cohort.X, cohort.Y)
    >>> result.ci_low < 268 / 343 < result.ci_high
    True
    """
    nested = NestedFolds(composite, X, Y, cv, groups, level)
    names = nested.outcomes.names
    learned, predicted = nested.fit_folds(nested.sample)
    fixed = [*np.eye(len(names)), np.full(len(names), 1 / len(names))]
    weightings = [[each.replace_weights(w) for each in learned] for w in fixed]
    labels = ["standardized"]
    if composite.criterion != "standardized":
        weightings.append(learned)
        labels.append("optimal" if composite.criterion == "r2" else "minimax")
    labels = [f"{n} (outcome)" if n in labels else n for n in names] + labels
    rows = [nested.summarize_r2(nested.compute_error(w, predicted)) for w in weightings]
    columns = ["r2", "ci_low", "ci_high", "p_value"]
    table = pd.DataFrame(rows, pd.Index(labels, name="outcome"), columns)
    weights = pd.DataFrame([each.standardized for each in learned], columns=names)
    return CompositeR2(*rows[-1], table=table, fold_weights=weights)
