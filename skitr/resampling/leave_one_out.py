"""Recommendations from leaving out one row, or one group, at a time."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skitr.data.outcomes.observation import has_observation_records
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.inference.arm_ranking import ArmRanking
from skitr.preprocessing.encoder import TableEncoder
from skitr.resampling.cross_fitting import annotate_estimator_errors, cross_fit
from skitr.resampling.failures import FailureLog
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import Folds, make_k_fold, make_leave_one_out
from skitr.resampling.shortcuts import (
    BLOCKS,
    MAX_GROUPS_FOR_LEAVE_ONE_OUT,
    N_BLOCKS,
    REFIT,
    JackknifeJob,
    LeaveOneOutScores,
    rule_shortcuts,
    tune_per_fold,
)
from skitr.utils.dataframes import take_rows
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import BoolArray, Estimator, IntArray, Target


@dataclass(frozen=True)
class JackknifeResult:
    """Each row's arm index from a fit without it, and the methods that were used."""

    recommended: IntArray
    methods: tuple[str, ...]
    n_refits: int

    @property
    def method(self) -> str:
        """The methods as one phrase."""
        return " + ".join(self.methods)


def leave_one_out(
    rules: Mapping[str, Estimator],
    cache: FitCache,
    data: StudyData,
    *,
    seed: int,
    workers: Workers,
    shortcuts: bool = True,
    rows: IntArray | None = None,
    fitted: Estimator | None = None,
    failures: FailureLog | None = None,
) -> dict[str, JackknifeResult]:
    """Recommend for each of `rows` from a fit without that row, or without its group.

    `cache` holds X and y. `fitted` is the only rule fitted on all rows, if known.
    Rules that `failures` records are omitted.
    """
    failures = failures or FailureLog()
    X, y, rows = cache.X, cache.y, np.arange(len(data)) if rows is None else rows

    def refit_rules(batch: Mapping[str, Estimator], cv: Folds) -> dict[Any, IntArray]:
        result = cross_fit(
            batch,
            X,
            y,
            cv=cv,
            data=data,
            workers=workers,
            title="Jackknife",
            failures=failures,
        )
        return {k: arms[0].astype(np.intp) for k, arms in result.predictions.items()}

    # An arm index of -1 marks a row that still needs a refit.
    recommended = {name: np.full(len(rows), -1) for name in rules}
    methods: dict[str, tuple[str, ...]] = dict.fromkeys(rules, (REFIT,))
    if shortcuts and _supports_shortcuts(data, y):
        job = JackknifeJob(cache, data, rows, seed, workers, fitted)
        for name, rule in rules.items():
            result = None
            with failures.capture_error(name), annotate_estimator_errors(name):
                result = try_shortcut(rule, job)
            if result and (scored := ~np.isnan(result.scores).any(axis=1)).any():
                ranking = ArmRanking.from_data(data, rows[scored])
                scores = ranking.break_ties(result.scores[scored])
                recommended[name][scored] = scores.argmax(axis=1)
                methods[name] = result.methods
    rules = failures.drop_failed(rules)
    in_blocks = {
        name: rule
        for name, rule in rules.items()
        if shortcuts and methods[name] == (REFIT,) and _uses_blocks(rule, data, y)
    }
    if in_blocks:
        cv = make_k_fold(data, seed, n_folds=N_BLOCKS, rows=rows)
        recommended |= refit_rules(in_blocks, cv)
        methods |= dict.fromkeys(in_blocks, (BLOCKS,))

    # Rules that need refits for the same rows share each fold's cache.
    batches: dict[bytes, dict[str, Estimator]] = defaultdict(dict)
    for name, rule in rules.items():
        if name not in in_blocks:
            batches[(recommended[name] < 0).tobytes()][name] = rule
    n_refits = dict.fromkeys(rules, 0)
    for mask, batch in batches.items():
        if (pending := np.frombuffer(mask, dtype=bool)).any():
            cv = make_leave_one_out(data, rows[pending])
            for name, arms in refit_rules(batch, cv).items():
                n_refits[name] = len(cv.held_out)
                if pending.all():
                    # With stages this has a column per stage.
                    recommended[name] = arms
                else:
                    recommended[name][pending] = arms
    return {
        k: JackknifeResult(recommended[k], methods[k], n_refits[k])
        for k in failures.drop_failed(rules)
    }


def _supports_shortcuts(data: StudyData, y: Target) -> TypeGuard[TreatmentData]:
    """Return whether no row's outcome enters the regression target of another row.

    It does in pseudo-outcomes and at earlier stages, where only a refit leaves it out.
    """
    return isinstance(data, TreatmentData) and not has_observation_records(y)


def _uses_blocks(rule: Estimator, data: StudyData, y: Target) -> bool:
    """Return whether a rule that no handler has scored leaves out blocks of units."""
    if isinstance(data, TreatmentData):
        if rule_shortcuts.find_handler(rule) is None:
            return False
        if data.groups is not None:
            return data.n_units > MAX_GROUPS_FOR_LEAVE_ONE_OUT
    return not _supports_shortcuts(data, y) and data.n_units > N_BLOCKS


def score_inner_rule(rule: Estimator, job: JackknifeJob) -> LeaveOneOutScores:
    """Jackknife a nested rule, and return its arms as the enclosing rule's scores."""
    rules = {"": rule}
    result = leave_one_out(
        rules, job.cache, job.data, seed=job.seed, workers=job.workers, rows=job.rows
    )[""]
    scores = np.eye(len(job.data.arms))[result.recommended]
    return LeaveOneOutScores(scores, result.methods)


def try_shortcut(rule: Estimator, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Return the scores from the rule's shortcut, if it has one that applies."""
    handler = rule_shortcuts.find_handler(rule, job.data.groups)
    if handler is None:
        return None
    with limit_blas_threads(), job.workers.propagate_config():
        return handler(rule, job)


@rule_shortcuts.register(Pipeline)
def _score_pipeline(pipeline: Pipeline, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Handle only a TableEncoder before a rule: other steps may use the outcome."""
    steps = [step for _, step in pipeline.steps]
    if len(steps) != 2 or type(steps[0]) is not TableEncoder:
        return None
    return tune_per_fold(job, partial(_score_encoded_fold, *steps))


def _score_encoded_fold(
    encoder: TableEncoder,
    rule: Estimator,
    job: JackknifeJob,
    train: BoolArray,
    rows: IntArray,
) -> LeaveOneOutScores | None:
    encoded = clone(encoder).fit(take_rows(job.X, train), job.y[train]).transform(job.X)
    return try_shortcut(rule, job.make_inner_job(encoded, rows))
