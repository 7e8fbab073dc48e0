"""The adaptive bootstrap interval for the performance of a fitted linear rule."""

from typing import Any

import numpy as np

from skitr.evaluation.generalization.halfspaces import Halfspaces
from skitr.evaluation.generalization.inputs import parse_training_problem
from skitr.evaluation.generalization.linear import LinearFit, fit_linear_rule
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.evaluation.generalization.results import LinearPerformance, describe_estimand
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.variance import compute_variance_of_mean
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_count, check_level
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import BoolArray, Estimator, FloatArray, Seed

# A row is near the boundary unless a two-sided pretest at 0.5% or less rejects that.
_PRETEST_QUANTILE = 0.9975
_CELLS_PER_BATCH = 2_000_000
_RESAMPLES_PER_BATCH = 250


def adaptive_interval(
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    level: float = 0.95,
    n_resamples: int = 1000,
    outcome_model: Estimator | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> LinearPerformance:
    """Fit a linear classifier or rule, and bound its performance on new subjects.

    No rows are held out. The standard bootstrap is inconsistent when many rows lie
    near the decision boundary, so each resample takes the extremes of their loss over
    all linear rules (Laber and Murphy's adaptive confidence interval).

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates, of any types; missing values are allowed.
    y : array-like or target of shape (n_samples,)
        Labels of two classes, or a target with two arms from `make_target`.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels; clusters are resampled whole. A target contains its own.
    level : float, default=0.95
        The confidence level.
    n_resamples : int, default=1000
        The number of bootstrap resamples; at least ``10 / (1 - level)``.
    outcome_model : QLearner, default=None
        For a target, the cross-fitted nuisance model of the AIPW scores. It may be
        misspecified. None means a ridge regression with interactions.
    random_state : int, RandomState or None, default=0
        Seeds the resamples and the outcome model's folds.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    result : LinearPerformance
        With `ci_low`, `ci_high`, the fitted `rule` and `summary()`.

    Examples
    --------
    >>> from skitr import adaptive_interval
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(100, delta=0.1)
    >>> result = adaptive_interval(data.X, data.y)
    >>> result.ci_low < data.true_error(result.rule) < result.ci_high
    True
    """
    check_level(level)
    check_count(f"At level={level}, n_resamples", n_resamples, round(10 / (1 - level)))
    seed, workers = draw_seed(random_state), Workers(verbose=verbose)
    problem = parse_training_problem(X, y, groups, outcome_model, seed, workers)
    with limit_blas_threads():
        fit = fit_linear_rule(problem)
        if fit.degrees_of_freedom < 0.5:
            raise ValueError(
                f"The columns of X identify all {problem.n_units:,} groups, so the "
                f"{problem.measure} in a new group cannot be estimated. Drop the group "
                "identifier, or some columns that are constant within groups."
            )
        # No resample shows an error on a unit that the columns fit exactly.
        inflation = np.sqrt(problem.n_units / fit.degrees_of_freedom)
        pretest = ReferenceDistribution(fit.degrees_of_freedom)
        radius = max(problem.n_units**0.25, pretest.compute_quantile(_PRETEST_QUANTILE))
        is_near = fit.get_near_boundary_mask(inflation * radius)
        margins = inflation * _compute_margins(
            problem, fit, is_near, level, n_resamples, seed, workers
        )
    losses = problem.compute_losses(fit.decisions)
    mean = float(losses.mean())
    variance = compute_variance_of_mean(losses, problem.groups)
    estimand = (
        f"The {problem.measure}, on {problem.test_population}, of the linear "
        f"{problem.model_noun} that was fitted to these data."
    )
    return LinearPerformance(
        problem.measure,
        problem.loss_sign * mean,
        *problem.compute_interval(fit.decisions, mean, variance, level, margins),
        level,
        describe_estimand(estimand, y),
        fit.rule,
        int(is_near[fit.point_indices].sum()),
    )


def _compute_margins(
    problem: DecisionProblem,
    fit: LinearFit,
    is_near: BoolArray,
    level: float,
    n_resamples: int,
    seed: int,
    workers: Workers,
) -> FloatArray:
    """Return the bootstrap margins below and above the training loss."""
    offsets, weights = fit.decompose_losses(fit.losses, is_near, problem.unit_codes)
    halfspaces, n_units = Halfspaces(fit.points[is_near]), problem.n_units
    fractions = np.bincount(problem.unit_codes) / len(problem)
    batch_size = int(np.clip(_CELLS_PER_BATCH // n_units, 1, _RESAMPLES_PER_BATCH))

    def resample_batch(start: int) -> FloatArray:
        size = min(batch_size, n_resamples - start)
        rng = np.random.default_rng([seed, start])
        cells = rng.integers(n_units, size=(n_units, size)) * size + np.arange(size)
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
        size_ratio = fractions @ counts
        centered = counts - size_ratio
        maxima = halfspaces.compute_maxima(weights.T @ centered)
        return np.array([offsets @ centered, maxima, size_ratio])

    # Per resample: the change in loss that is independent of the near decisions, the
    # largest absolute change that they add, and the row count relative to the sample.
    starts = range(0, n_resamples, batch_size)
    batches = workers.map(resample_batch, starts, "Resampling")
    shift, maxima, size_ratio = np.hstack(batches)

    tail = (1 - level) / 2
    margins = np.quantile([maxima + shift, maxima - shift], 1 - tail, axis=1)
    if not halfspaces.is_joint:
        # A tenth of each tail probability is allocated to exceeding the cap.
        scales = abs(weights).sum(axis=1)
        cap = halfspaces.compute_tail_bound(scales, tail / 10)
        maxima = np.minimum(maxima, cap + np.abs(size_ratio - 1) * scales.sum())
        capped = np.quantile([maxima + shift, maxima - shift], 1 - 0.9 * tail, axis=1)
        margins = np.minimum(margins, capped)
    # With few groups, the bootstrap distribution's tails are too light.
    t_quantile = problem.distribution.compute_critical_value(level)
    normal_quantile = ReferenceDistribution().compute_critical_value(level)
    return np.asarray(margins * t_quantile / normal_quantile)
