"""The expected performance of an algorithm, by the size of its training set."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skitr.evaluation.generalization.inputs import (
    check_estimator_type,
    parse_training_problem,
)
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.evaluation.generalization.results import describe_estimand
from skitr.evaluation.generalization.subsets import (
    MIN_STABLE_UNITS,
    draw_permutations,
    parse_train_sizes,
)
from skitr.evaluation.generalization.treatment import TreatmentProblem
from skitr.inference.variance import compute_variance_of_mean
from skitr.reporting.text import SummaryHTMLMixin, wrap_text
from skitr.resampling.folds import N_FOLDS
from skitr.utils.dataframes import check_memory_limit, take_rows
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.messages import annotate_errors, check_count, check_level
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, IntArray, Seed

# The decision code of a fit's training rows; -1 is a class absent from y.
_IN_TRAINING = -2


@dataclass(frozen=True, eq=False)
class LearningCurve(SummaryHTMLMixin):
    """An algorithm's average error or value, by the size of its training set.

    Attributes
    ----------
    measure : {"error", "value"}
        The misclassification rate, or the mean outcome in its own units and sign.
    table : DataFrame
        Indexed by ``train_size``, with ``estimate``, ``std_error``, ``ci_low`` and
        ``ci_high``. The intervals are pointwise, not simultaneous.
    level : float
        The confidence level.
    quantity : str
        A description of the estimand.
    outcome_name : str or None
        For a value: the outcome's name.
    lower_is_better : bool
        Its direction; True for an error.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skitr import estimate_learning_curve
    >>> from skitr.datasets import make_mixture
    >>> data = make_mixture(100)
    >>> curve = estimate_learning_curve(GaussianNB(), data.X, data.y, n_repeats=2)
    >>> curve.table.index.tolist()
    [20, 35, 50, 65, 80]
    """

    measure: str
    table: pd.DataFrame
    level: float
    quantity: str
    outcome_name: str | None = None
    lower_is_better: bool = True

    def summary(self) -> str:
        """Describe the estimand, followed by the table."""
        intervals = f"Each size has its own {100 * self.level:g}% interval."
        return "\n".join([wrap_text(self.quantity), intervals, self.table.to_string()])


def estimate_learning_curve(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    train_sizes: Any = None,
    groups: Any = None,
    level: float = 0.95,
    n_repeats: int = 5,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> LearningCurve:
    """Estimate an algorithm's expected error or value at several training sizes.

    The algorithm is fitted on random subsets and scored on all the other rows. The
    expectation is over independent training sets, so the intervals include sampling
    variance that the variance between the splits of one sample omits.

    Parameters
    ----------
    estimator : classifier or rule, or a Pipeline or search that ends in one
        The algorithm. Any number of classes or arms.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates, passed to the estimator unchanged.
    y : array-like or target of shape (n_samples,)
        Class labels, or a target from `make_target`.
    train_sizes : sequence of int or float, default=None
        Numbers of rows, or of groups if there are any, or fractions; up to 80%.
        None means five sizes from 20% to 80%.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels; clusters are never split. A target contains its own.
    level : float, default=0.95
        The confidence level.
    n_repeats : int, default=5
        Each repeat makes five fits for each size. At least 2.
    outcome_model : QLearner, default=None
        For a target, the cross-fitted nuisance model of the AIPW scores. It may be
        misspecified. None means a ridge regression with interactions.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the subsets, and any part of `estimator` that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    curve : LearningCurve
        With `table` and `summary()`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skitr import QLearner, estimate_learning_curve
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> curve = estimate_learning_curve(
    ...     QLearner(Ridge()), trial.X, trial.y, train_sizes=[40, 160], n_repeats=2
    ... )
    >>> list(curve.table)
    ['estimate', 'std_error', 'ci_low', 'ci_high']
    """
    check_level(level)
    check_count("n_repeats", n_repeats, 2)
    seed, workers = draw_seed(random_state), Workers(n_jobs, verbose)
    problem = parse_training_problem(X, y, groups, outcome_model, seed, workers)
    check_estimator_type(estimator, problem)
    sizes = parse_train_sizes(train_sizes, problem)
    # Subsets this small overlap little, so they approximate independent samples.
    pilot_size = max(round(problem.n_units / N_FOLDS), min(MIN_STABLE_UNITS, sizes[0]))
    fit_sizes = sorted({*sizes, min(pilot_size, sizes[-1])})
    check_memory_limit(
        # Scoring one size uses about as much memory as storing five more.
        int(n_repeats) * N_FOLDS * len(problem) * (len(fit_sizes) + 5),
        f"{n_repeats:,} repeats of a curve on {len(problem):,} rows",
        "Lower n_repeats, ask for fewer train_sizes, or use a sample of the rows.",
    )
    # Fit the outcome model now, so that it fails before the long loop starts.
    problem.compute_losses(problem.observed)

    rng = np.random.RandomState(seed)
    orders = [o for _ in range(n_repeats) for o in draw_permutations(problem, rng)]
    seeds = rng.randint(np.iinfo(np.int32).max, size=len(orders)).tolist()
    predict = partial(_predict_held_out, problem, estimator, fit_sizes)
    decisions = workers.map(predict, list(zip(orders, seeds, strict=True)), "Learning")
    losses = {
        size: _HeldOutLosses(problem, size, np.array([each[k] for each in decisions]))
        for k, size in enumerate(fit_sizes)
    }
    rows = [losses[n].to_table_row(losses[min(n, pilot_size)], level) for n in sizes]
    columns = ["estimate", "std_error", "ci_low", "ci_high"]
    estimand = (
        f"The {problem.measure} of this algorithm on {problem.test_population}, "
        f"averaged over fresh training sets of train_size {problem.unit_noun}; not "
        f"that of any one fitted {problem.model_noun}."
    )
    return LearningCurve(
        problem.measure,
        pd.DataFrame(rows, pd.Index(sizes, name="train_size"), columns),
        level,
        describe_estimand(estimand, y),
        problem.data.outcome_name if isinstance(problem, TreatmentProblem) else None,
        lower_is_better=problem.loss_sign > 0,
    )


class _HeldOutLosses:
    """The variance components of the held-out losses of all fits of one size."""

    def __init__(
        self, problem: DecisionProblem, size: int, decisions: IntArray
    ) -> None:
        is_test, groups = decisions != _IN_TRAINING, problem.groups
        losses = problem.compute_losses(np.where(is_test, decisions, 0)) * is_test
        row_means = losses.sum(axis=0) / is_test.sum(axis=0)
        residuals = (losses - row_means) * is_test
        n_test = is_test.sum(axis=1, keepdims=True)
        fit_effects = residuals.sum(axis=1, keepdims=True) / n_test
        noise = (residuals - fit_effects) * is_test * len(problem) / n_test

        self.problem, self.n_fits = problem, len(decisions)
        self.fraction, self.mean = size / problem.n_units, float(row_means.mean())
        self.row_variance = float(compute_variance_of_mean(row_means, groups))
        self.fit_variance = fit_effects.var(ddof=1)
        self.fit_variance_error = np.square(fit_effects).std() / self.n_fits**0.5
        self.noise_variance = compute_variance_of_mean(noise, groups).mean()
        self.decisions = decisions[is_test.argmax(axis=0), np.arange(len(problem))]

    def to_table_row(self, pilot: _HeldOutLosses, level: float) -> list[float]:
        """Return the estimate, its standard error and its confidence limits.

        By Hoeffding's bound, the training rows add at most `fraction` times the
        variance between fits on independent samples. Overlapping fits underestimate
        that variance, so its estimate from the smaller `pilot` fits is a lower bound.
        """
        problem, disjoint = self.problem, 1 - pilot.fraction
        net_variance = self.fit_variance - self.noise_variance
        variance = self.fraction * max(pilot.fit_variance / disjoint, net_variance)
        # Where few fits are outliers, the variance between fits is itself uncertain.
        variance += pilot.fraction * pilot.fit_variance_error / disjoint
        variance += self.fit_variance / self.n_fits
        std_error = np.sqrt(self.row_variance + variance)
        margin = problem.distribution.compute_critical_value(level) * std_error
        interval = problem.compute_interval(
            self.decisions, self.mean, self.row_variance, level, (margin, margin)
        )
        return [problem.loss_sign * self.mean, std_error, *interval]


def _predict_held_out(
    problem: DecisionProblem,
    estimator: Estimator,
    sizes: list[int],
    task: tuple[IntArray, int],
) -> IntArray:
    """Fit on each prefix of a permutation of units, and predict all other rows."""
    units, seed = task
    # The expectation includes the algorithm's own randomness.
    estimator = clone_with_seed(estimator, seed)
    decisions = np.full((len(sizes), len(problem)), _IN_TRAINING, dtype=np.int32)
    for row, size in zip(decisions, sizes, strict=True):
        train = np.isin(problem.unit_codes, units[:size], kind="table")
        with annotate_errors(f"a fit of size {size:,} (see train_sizes=)"):
            model = problem.fit_clone(estimator, np.flatnonzero(train))
            row[~train] = problem.predict_decisions(model, take_rows(problem.X, ~train))
    return decisions
