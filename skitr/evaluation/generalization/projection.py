"""The projection interval for the best linear rule, and its test against another."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from skitr.evaluation.generalization.inputs import parse_training_problem
from skitr.evaluation.generalization.linear import LinearFit, fit_linear_rule
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.evaluation.generalization.region import WaldRegion
from skitr.evaluation.generalization.results import LinearPerformance, describe_estimand
from skitr.reporting.text import SummaryHTMLMixin, format_p_value, wrap_text
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_level
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import Estimator, FloatArray, Seed

# The fraction of 1 - level allocated to the confidence region for the coefficients.
_REGION_FRACTION = 0.2


@dataclass(frozen=True)
class ProjectionTest(SummaryHTMLMixin):
    """A test of whether the best linear rule outperforms an existing one.

    Attributes
    ----------
    difference : float
        The improvement of the fitted linear rule on its training rows. It is
        optimistic; the test accounts for that bias.
    statistic : float
        The smallest paired Z statistic in the confidence region, or 0 if a rule in it
        is no better than the existing rule.
    p_value : float
        One-sided. It is never below a fifth of the interval's ``1 - level``, the
        probability that the region excludes the best rule.
    hypothesis : str
        A description of the null hypothesis.

    Examples
    --------
    >>> from skitr import projection_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(400, delta=0.4)
    >>> test = projection_interval(data.X, data.y).compare(lambda X: [1] * len(X))
    >>> round(test.p_value, 2)
    0.01
    """

    difference: float
    statistic: float
    p_value: float
    hypothesis: str

    def summary(self) -> str:
        """State the null hypothesis and its p-value."""
        return wrap_text(
            f"Null hypothesis: {self.hypothesis}\n{format_p_value(self.p_value)}."
        )


@dataclass(frozen=True)
class ProjectionInterval(LinearPerformance):
    """A `LinearPerformance` for the best linear rule, which can also be tested.

    Its `rule` is the estimate of that rule from these data.

    Examples
    --------
    >>> from skitr import projection_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(400, delta=0.25)
    >>> print(projection_interval(data.X, data.y).summary())
    The error of the best linear classifier: ...
    """

    _problem: DecisionProblem = field(repr=False, compare=False)
    _fit: LinearFit = field(repr=False, compare=False)
    _region: WaldRegion = field(repr=False, compare=False)

    def compare(self, existing: Any) -> ProjectionTest:
        """Test whether the best linear rule outperforms an existing classifier or rule.

        Parameters
        ----------
        existing : fitted classifier or rule, or callable
            It must be independent of these rows. A callable maps X to a label per row.

        Returns
        -------
        test : ProjectionTest
            With `p_value` and `summary()`.
        """
        problem, fit = self._problem, self._fit
        decisions = problem.predict_decisions(existing, problem.X)
        baseline = problem.compute_losses(decisions)
        excess = fit.losses - baseline
        tolerance = 1e-12 * float(np.abs(excess).max())
        with limit_blas_threads():
            z = self._region.compute_supremum(
                excess, partial(_compute_z_statistic, tolerance)
            )
        p_value = problem.distribution.compute_p_value(-z) if z < 0 else 1.0
        return ProjectionTest(
            float(np.mean(baseline - problem.compute_losses(fit.decisions))),
            abs(z),
            min(1.0, p_value + _REGION_FRACTION * (1 - self.level)),
            f"the existing {problem.model_noun} is at least as good as the best linear "
            "one, which least squares would find with unlimited data.",
        )


def projection_interval(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    level: float = 0.95,
    outcome_model: Estimator | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> ProjectionInterval:
    """Bound the performance of the best linear classifier or rule.

    "Best" is the population least-squares rule. The interval is the union of the
    fixed-rule intervals over a confidence region for its coefficients, so it is valid
    with any number of rows on the decision boundary.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates, of any types; missing values are allowed. Each widens the interval.
    y : array-like or target of shape (n_samples,)
        Labels of two classes, or a target with two arms from `make_target`.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels. A target contains its own.
    level : float, default=0.95
        The confidence level.
    outcome_model : QLearner, default=None
        For a target, the cross-fitted nuisance model of the AIPW scores. It may be
        misspecified. None means a ridge regression with interactions.
    random_state : int, RandomState or None, default=0
        Seeds the outcome model and its folds.
    verbose : bool, default=None
        Whether to show the outcome model's progress. None does after two seconds.

    Returns
    -------
    result : ProjectionInterval
        With `ci_low`, `ci_high`, the fitted `rule`, `compare` and `summary()`.

    Examples
    --------
    >>> from skitr import projection_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(400, delta=0.25)
    >>> result = projection_interval(data.X, data.y)
    >>> result.ci_low < data.best_error < result.ci_high
    True
    """
    check_level(level)
    seed, workers = draw_seed(random_state), Workers(verbose=verbose)
    problem = parse_training_problem(X, y, groups, outcome_model, seed, workers)
    alpha, limits = _REGION_FRACTION * (1 - level), []
    with limit_blas_threads():
        fit = fit_linear_rule(problem)
        region = WaldRegion(fit, problem.unit_codes, alpha)
        for side in (-1, 1):
            objective = partial(problem.compute_limit, side, level + alpha)
            limits.append(side * region.compute_supremum(side * fit.losses, objective))
    estimand = (
        f"The {problem.measure} of the best linear {problem.model_noun}: the one that "
        "least squares would find with unlimited data, not the one fitted here."
    )
    return ProjectionInterval(
        problem.measure,
        problem.loss_sign * float(problem.compute_losses(fit.decisions).mean()),
        *problem.convert_interval(limits[0], limits[1], fit.decisions, level + alpha),
        level,
        describe_estimand(estimand, y),
        fit.rule,
        int(region.is_near[fit.point_indices].sum()),
        problem,
        fit,
        region,
    )


def _compute_z_statistic(
    tolerance: float, mean: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the Z statistic where the mean excess loss is negative, otherwise 0."""
    std_error = np.maximum(np.sqrt(variance), tolerance)
    return np.divide(mean, std_error, out=np.zeros_like(mean), where=mean < -tolerance)
