"""The registry of shortcuts that compute leave-one-out predictions without n refits.

A shortcut returns, for many rows i at once, what the estimator would predict for row
i if fitted without it. A row's outcome must never leak into its own prediction. A
shortcut returns None if it does not apply, and NaN for rows that it cannot score;
those fall back to refits.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import Folds, FoldSplit, make_k_fold
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import fit_on_rows
from skitr.utils.isolation import call_isolated
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Table, Target

REFIT = "refit"
ONE_ARM = "refit one arm"
CLOSED_FORM = "closed form"
OUT_OF_BAG = "out of bag"
TUNE_PER_FOLD = "tune per fold"
BLOCKS = "blocks"
FIXED = "fixed"

N_TUNING_FOLDS = 10
N_BLOCKS = 20
# Past this, rules that need a fit for each group leave out blocks of groups instead.
MAX_GROUPS_FOR_LEAVE_ONE_OUT = 50
# Above this, rules that need a fit for each row leave out blocks instead.
MAX_ROWS_FOR_LEAVE_ONE_OUT = 2_000
_MIN_ROWS_PER_ARM = 4


@dataclass(frozen=True)
class LeaveOneOutScores:
    """A shortcut's arm scores, and the names of the methods that computed them.

    `scores` has shape (len(job.rows), n_arms), or (len(job.rows), n_samples, n_arms)
    if the job has `predict_all_rows`.
    """

    scores: FloatArray
    methods: tuple[str, ...]


@dataclass(frozen=True)
class JackknifeJob:
    """A request to leave out each of `rows`, one at a time.

    Attributes
    ----------
    cache : FitCache
        X and y, and the work that the rules of one jackknife share.
    data : TreatmentData
        `y` unpacked. A single stage, with groups only if the handler supports them.
    fitted : estimator or None
        The rule fitted on all rows, if the caller has it.
    predict_all_rows : bool
        Whether each fit predicts every row, for a rule that learns from a Q-learner's
        predictions. Only Q-learners and Pipelines that end in one support it.
    """

    cache: FitCache
    data: TreatmentData
    rows: IntArray
    seed: int
    workers: Workers
    fitted: Estimator | None = None
    predict_all_rows: bool = False

    @property
    def X(self) -> Table:
        """The covariates of all rows."""
        return self.cache.X

    @property
    def y(self) -> Target:
        """The target of all rows."""
        return self.cache.y

    @property
    def X_query(self) -> Table:
        """The rows of X to predict."""
        return self.X if self.predict_all_rows else take_rows(self.X, self.rows)

    @property
    def can_tune_per_fold(self) -> bool:
        """Whether each arm can still be split after a fold is held out."""
        return bool(np.bincount(self.data.arm).min() >= _MIN_ROWS_PER_ARM)

    def stack_scores(
        self, by_arm: Iterable[FloatArray], *methods: str
    ) -> LeaveOneOutScores:
        """Stack each arm's scores, of shape (n_rows, 1) or (n_rows, n_samples)."""
        scores = np.stack(list(by_arm), axis=-1)
        scores = scores if self.predict_all_rows else scores[:, 0]
        return LeaveOneOutScores(scores, tuple(dict.fromkeys(methods)))

    def make_folds(self, n_folds: int) -> Folds:
        """Draw the folds in which this job's rows are held out together."""
        return make_k_fold(self.data, self.seed, n_folds=n_folds, rows=self.rows)

    def make_inner_job(
        self, X: Table, rows: IntArray, y: Target | None = None
    ) -> JackknifeJob:
        """Return the job for a nested rule, optionally with another target."""
        return replace(
            self,
            cache=FitCache(X, self.y if y is None else y),
            data=self.data if y is None else TreatmentData.from_target(y),
            rows=rows,
            workers=Workers(),
            fitted=None,
        )


class Registry[Handler: Callable[..., Any]]:
    """Handlers by exact type, since a subclass may change how it fits or predicts."""

    def __init__(self) -> None:
        self._handlers: dict[type, Handler] = {}
        self._supports_groups: dict[type, bool] = {}
        self._supports_weights: dict[type, bool] = {}
        self._supports_folds: dict[type, bool] = {}

    def register(
        self,
        *classes: type,
        supports_groups: bool = False,
        supports_weights: bool = False,
        supports_folds: bool = False,
    ) -> Callable[[Handler], Handler]:
        """Return a decorator that makes a function the handler of these classes.

        With `supports_groups`, it leaves out each row's whole group. With
        `supports_weights`, a regressor's handler takes `sample_weight`; a rule's
        handler always finds the weights in its job. With `supports_folds`, a
        regressor's handler takes `make_folds`, as in `fit_models_by_fold`.
        """

        def register_handler(handler: Handler) -> Handler:
            self._handlers.update(dict.fromkeys(classes, handler))
            self._supports_groups.update(dict.fromkeys(classes, supports_groups))
            self._supports_weights.update(dict.fromkeys(classes, supports_weights))
            self._supports_folds.update(dict.fromkeys(classes, supports_folds))
            return handler

        return register_handler

    def find_handler(
        self, estimator: Estimator, groups: IntArray | None = None
    ) -> Handler | None:
        """Return the handler of an estimator's exact class, if it supports `groups`."""
        applies = groups is None or self._supports_groups.get(type(estimator))
        return self._handlers.get(type(estimator)) if applies else None

    def rejects_weights(self, estimator: Estimator) -> bool:
        """Return whether the estimator has a handler that takes no `sample_weight`."""
        return not self._supports_weights.get(type(estimator), True)

    def accepts_folds(self, estimator: Estimator) -> bool:
        """Return whether the estimator has a handler that takes `make_folds`."""
        return self._supports_folds.get(type(estimator), False)


# handler(rule, job) returns higher-is-better scores, a column per arm.
rule_shortcuts = Registry[Callable[[Any, JackknifeJob], LeaveOneOutScores | None]]()

# score_fold(job, train, rows) scores a fold's rows; `train` masks all other folds.
type FoldScorer = Callable[
    [JackknifeJob, BoolArray, IntArray], LeaveOneOutScores | None
]
# fit_block(job, train) returns a function from rows of X to a score per arm.
type BlockFitter = Callable[[JackknifeJob, BoolArray], Callable[[Table], FloatArray]]


def register_block_shortcut[T: type](rule_class: T) -> T:
    """Let the jackknife refit a rule 20 times, instead of once for each row.

    Each refit leaves out a block of rows, so the value is slightly pessimistic. The
    shortcut applies to this exact class. With groups, it applies past 50 of them.

    Parameters
    ----------
    rule_class : subclass of BaseRule
        The class to register.

    Returns
    -------
    rule_class : type
        The same class, so that this works as a decorator.

    Examples
    --------
    >>> from skitr import FixedRule, JackknifeValueScorer, register_block_shortcut
    >>> from skitr.datasets import make_scenario
    >>> @register_block_shortcut
    ... class BestArm(FixedRule):
    ...     pass
    >>> trial = make_scenario("lines", 100)
    >>> JackknifeValueScorer(BestArm()).fit(trial.X, trial.y).method_
    'blocks'
    """
    if not isinstance(rule_class, type):
        raise TypeError(
            f"rule_class must be a class, not an instance; got {rule_class!r}."
        )
    rule_shortcuts.register(rule_class)(refit_blocks)
    return rule_class


def mask_near_ties(scores: FloatArray, data: TreatmentData) -> FloatArray:
    """Set to NaN, for a refit, rows whose two best arms tie up to rounding error."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    is_tie = best - second <= 1e-11 * np.abs(data.outcome).max()
    return np.where(is_tie[:, None], np.nan, scores)


def tune_per_fold(
    job: JackknifeJob, score_fold: FoldScorer
) -> LeaveOneOutScores | None:
    """Let `score_fold` tune on `train`, then leave out each of the fold's rows alone.

    Tuning on all rows would leak a row's outcome through the hyperparameters.
    """
    return score_by_fold(job, N_TUNING_FOLDS, TUNE_PER_FOLD, score_fold)


def refit_blocks(rule: Estimator, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Refit a rule without each of 20 blocks; a valid handler for any rule."""
    return leave_out_blocks(job, partial(_refit_rule, rule))


def leave_out_blocks(
    job: JackknifeJob, fit_block: BlockFitter
) -> LeaveOneOutScores | None:
    """Leave out 20 blocks instead of n rows, which is slightly pessimistic."""
    return score_by_fold(job, N_BLOCKS, BLOCKS, partial(_score_block, fit_block))


def score_by_fold(
    job: JackknifeJob, n_folds: int, method: str, score_fold: FoldScorer
) -> LeaveOneOutScores | None:
    """Split the study, and combine the scores of each fold's rows."""
    if not job.can_tune_per_fold:
        return None
    cv = job.make_folds(n_folds)
    score_split = partial(_score_split, score_fold, job)
    results = map_folds(score_split, cv, job.workers, f"Jackknife ({method})")
    scored = {index: result for index, result in enumerate(results) if result}
    if not scored:
        return None
    n_arms = len(job.data.arms)
    row_shape = (len(job.data), n_arms) if job.predict_all_rows else (n_arms,)
    scores, methods = np.full((len(job.rows), *row_shape), np.nan), [method]
    for index, result in scored.items():
        scores[cv.get_test_mask(index)] = result.scores
        methods += result.methods
    return LeaveOneOutScores(scores, tuple(dict.fromkeys(methods)))


def _score_split(
    score_fold: FoldScorer, job: JackknifeJob, split: FoldSplit
) -> LeaveOneOutScores | None:
    return score_fold(job, *split)


def _score_block(
    fit_block: BlockFitter, job: JackknifeJob, train: BoolArray, rows: IntArray
) -> LeaveOneOutScores:
    return LeaveOneOutScores(fit_block(job, train)(replace(job, rows=rows).X_query), ())


def _refit_rule(rule: Estimator, job: JackknifeJob, train: BoolArray) -> Any:
    return partial(
        call_isolated, fit_on_rows(rule, job.X, job.y, train), "decision_function"
    )
