"""The stability of a rule's recommendations and covariates over half-samples."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.data.recommendations import predict_arm_indices
from skitr.data.target import check_target, get_sample_weight, is_stage_target
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows, expand_rows
from skitr.reporting.text import SummaryHTMLMixin, format_percent, wrap_text
from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.folds import FoldSplit, make_k_fold
from skitr.rules.arguments import check_is_rule, get_scoring_target
from skitr.rules.interpretable.conditions import get_used_columns
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.unwrap import unwrap_rule
from skitr.utils.dataframes import as_table, take_rows, to_pandas
from skitr.utils.fitting import clone_with_seed, draw_seed, fit_clone, fit_on_rows
from skitr.utils.messages import annotate_errors, check_count
from skitr.utils.parallel import Workers
from skitr.utils.types import (
    BoolArray,
    Estimator,
    FloatArray,
    IntArray,
    Seed,
    Table,
    Target,
)

_MAX_PERMUTED_ROWS = 500
# A model without clauses uses a covariate if permuting it changes this share of arms.
_MIN_IMPORTANCE = 0.01
_STABLE_AGREEMENT = 0.8
_MAX_SUMMARY_COVARIATES = 10


@dataclass(frozen=True, eq=False)
class StabilityResult(SummaryHTMLMixin):
    """How much a rule changes when it is refitted on random halves of the data.

    Attributes
    ----------
    subjects : DataFrame
        A row per row of X, with its pandas index; missing for rows of weight 0.

        - ``recommended``: the arm from the fit on all rows.
        - ``agreement``: the share of the refits that recommend that arm.
        - ``share_<arm>``: the share that recommend each arm.
    covariates : DataFrame
        Indexed by covariate, most often used first.

        - ``frequency``: the share of the refits that use it. A list or tree uses those
          in its conditions, and any other rule those with an importance of 1% or more.
        - ``importance``: the share of subjects whose arm changes when the covariate is
          permuted, averaged over the refits.
    agreement : float
        The mean of the subjects' agreement, with any sampling weights.
    stable_share : float
        The share of subjects, likewise weighted, whose agreement is 80% or more.
    constant_share : float
        The share of the refits that recommend one arm for everyone.
    n_resamples : int
        The number of refits.

    Examples
    --------
    >>> from skitr import FixedRule, evaluate_stability
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 60)
    >>> result = evaluate_stability(FixedRule(1), trial.X, trial.y, n_repeats=2)
    >>> result.agreement, result.constant_share, result.n_resamples
    (1.0, 1.0, 4)
    """

    subjects: pd.DataFrame
    covariates: pd.DataFrame
    agreement: float
    stable_share: float
    constant_share: float
    n_resamples: int

    def summary(self) -> str:
        """Describe the agreement, followed by the most often used covariates."""
        text = (
            f"Over {self.n_resamples:,} refits on random halves of the data, subjects "
            f"keep their recommended arm {format_percent(self.agreement)} of the time, "
            f"and {format_percent(self.stable_share)} of them keep it in at least "
            f"{_STABLE_AGREEMENT:.0%} of the refits."
        )
        if self.constant_share:
            share = format_percent(self.constant_share)
            text += f" One arm is recommended for everyone in {share} of the refits."
        text += " Stability is not evidence of benefit; compare_rules tests that."
        used = self.covariates[self.covariates["frequency"] > 0]
        if used.empty:
            return wrap_text(text)
        legend = (
            "Frequency is the share of the refits that use a covariate. Importance is "
            "the share of subjects whose arm changes when it is permuted."
        )
        table = used.head(_MAX_SUMMARY_COVARIATES).map(format_percent).to_string()
        n_omitted = len(used) - _MAX_SUMMARY_COVARIATES
        note = f"\n({n_omitted:,} more in .covariates)" if n_omitted > 0 else ""
        return f"{wrap_text(text)}\n\n{wrap_text(legend)}\n{table}{note}"


class _Refit(NamedTuple):
    """One refit's arm index per row, and its use and importance per column."""

    arms: IntArray
    is_used: BoolArray
    importance: FloatArray


def evaluate_stability(
    rule: Estimator,
    X: Any,
    y: Any,
    *,
    n_repeats: int = 25,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> StabilityResult:
    """Measure how often a refitted rule keeps each arm and uses each covariate.

    Each repeat splits the subjects, or whole groups, into two halves that are balanced
    over arms and strata, and refits the rule on each. Unlike a bootstrap sample, a half
    has no duplicate rows to leak across the rule's own cross-validation.

    Parameters
    ----------
    rule : rule, or a Pipeline or search that ends in one
        It is cloned for each fit.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Pretreatment covariates.
    y : target of shape (n_samples,)
        From `make_target`.
    n_repeats : int, default=25
        The number of splits, each of which makes two refits.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, and any part of `rule` that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    result : StabilityResult
        With `subjects`, `covariates`, `agreement` and `summary()`.

    Examples
    --------
    >>> from skitr import QLearner, evaluate_stability
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 300, n_noise=2)
    >>> result = evaluate_stability(QLearner("linear"), trial.X, trial.y, n_repeats=2)
    >>> sorted(result.covariates.index[:2])
    ['x1', 'x2']
    """
    check_is_rule(rule, "rule")
    check_count("n_repeats", n_repeats, 1)
    if is_stage_target(y):
        raise ValueError(
            "y comes from make_stage_target, but evaluate_stability requires a single "
            "stage. Build a target for one decision with make_target."
        )
    X, weights = as_table(X), get_sample_weight(check_target(y))
    index = X.index if isinstance(X, pd.DataFrame) else None
    X, y = drop_zero_weight_rows(X, y)
    y = group_repeated_rows(X, y)
    data = parse_training_target(get_scoring_target(rule, y), X)
    y, seed = data.update_target(y), draw_seed(random_state)
    cv = make_k_fold(data, seed, n_folds=2, n_repeats=n_repeats)
    rule, workers = clone_with_seed(rule, seed), Workers(n_jobs, verbose)
    with workers.propagate_config():
        recommended = predict_arm_indices(fit_clone(rule, X, y), X, data.arms)
    refit = partial(_refit_rule, rule, X, y, data, seed)
    refits = map_folds(refit, cv, workers, "Refitting")
    arms, is_used, importance = map(np.array, zip(*refits, strict=True))

    agreement = (arms == recommended).mean(axis=0)
    columns = {
        "recommended": expand_rows(data.arms[recommended], weights, None),
        "agreement": expand_rows(agreement, weights, np.nan),
    }
    for k, arm in enumerate(data.arms.tolist()):
        columns[f"share_{arm}"] = expand_rows((arms == k).mean(axis=0), weights, np.nan)
    covariates = pd.DataFrame(
        {"frequency": is_used.mean(axis=0), "importance": importance.mean(axis=0)},
        to_pandas(take_rows(X, slice(1))).columns.to_flat_index().rename("covariate"),
    )
    return StabilityResult(
        pd.DataFrame(columns, index),
        covariates.sort_values(["frequency", "importance"], ascending=False),
        float(np.average(agreement, weights=data.sample_weight)),
        float(np.average(agreement >= _STABLE_AGREEMENT, weights=data.sample_weight)),
        float((arms == arms[:, :1]).all(axis=1).mean()),
        len(arms),
    )


def _refit_rule(
    rule: Estimator,
    X: Table,
    y: Target,
    data: TreatmentData,
    seed: int,
    split: FoldSplit,
) -> _Refit:
    with annotate_errors(f"a refit on half of the data ({split.train.sum():,} rows)"):
        fitted = fit_on_rows(rule, X, y, split.train)
        arms = predict_arm_indices(fitted, X, data.arms)
    # The split gives each refit its own permutation, whichever worker runs it.
    generator = np.random.default_rng([seed, *split.test[:16].tolist()])
    rows = generator.permutation(len(X))[:_MAX_PERMUTED_ROWS]
    sample, subset = take_rows(X, rows), data.take(rows)
    is_used, importance = np.ones(X.shape[1], dtype=bool), np.zeros(X.shape[1])
    inner = unwrap_rule(fitted)
    if has_clauses := isinstance(inner, InterpretableRule):
        indices = [column.index for column in get_used_columns(inner.clauses_)]
        is_used = np.isin(np.arange(X.shape[1]), indices)
    for index in np.flatnonzero(is_used).tolist():
        permuted = predict_arm_indices(fitted, _roll_column(sample, index), data.arms)
        is_changed = permuted != arms[rows]
        importance[index] = np.average(is_changed, weights=subset.sample_weight)
    is_used &= has_clauses | (importance >= _MIN_IMPORTANCE)
    return _Refit(arms.astype(np.int8), is_used, importance)


def _roll_column(X: Table, index: int) -> Table:
    """Return a copy of X in which each row has the previous row's value at `index`."""
    previous = np.roll(np.arange(len(X)), 1)
    if isinstance(X, np.ndarray):
        rolled = X.copy()
        rolled[:, index] = X[previous, index]
        return rolled
    if isinstance(X, pd.DataFrame):
        frame = X.copy()
        frame.isetitem(index, X.iloc[:, index].array.take(previous))
        return frame
    table = nw.from_native(X, eager_only=True)
    return table.with_columns(table[table.columns[index]][previous]).to_native()
