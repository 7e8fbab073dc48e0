"""Leave-one-out predictions of a decision list, without n refits of its Q-learner."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.cross_fitting import map_folds
from skitr.resampling.folds import FoldSplit
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import (
    BLOCKS,
    MAX_ROWS_FOR_LEAVE_ONE_OUT,
    N_BLOCKS,
    N_TUNING_FOLDS,
    TUNE_PER_FOLD,
    JackknifeJob,
    LeaveOneOutScores,
    score_by_fold,
)
from skitr.rules.decision_list.builder import ListBuilder
from skitr.rules.decision_list.growth import GreedyPaths
from skitr.rules.decision_list.settings import ListSettings
from skitr.rules.decision_list.subsampling import make_builder
from skitr.rules.interpretable.conditions import score_arms
from skitr.rules.interpretable.features import Features, get_features
from skitr.utils.dataframes import check_memory_limit, take_rows
from skitr.utils.fitting import fit_clone
from skitr.utils.isolation import call_isolated
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray


@dataclass
class _TuningFold:
    """Rows that share their penalties; `mask` selects them from the job's rows.

    `rewards` has shape (len(rows), n_samples, n_arms): a fit without each of `rows`.
    """

    mask: BoolArray
    rows: IntArray
    rewards: FloatArray
    tuner: ListBuilder | None
    paths: list[GreedyPaths]


def score_leave_one_out(
    q_learner: Estimator, settings: ListSettings, max_clauses: int, job: JackknifeJob
) -> LeaveOneOutScores | None:
    """Leave out single rows by the Q-learner's shortcut, or blocks on large data."""
    if job.predict_all_rows or not job.can_tune_per_fold:
        return None
    job = replace(job, fitted=None)
    if len(job.data) > MAX_ROWS_FOR_LEAVE_ONE_OUT:
        check_memory_limit(
            N_BLOCKS * len(job.data) * (len(job.data.arms) + 1),
            f"The jackknife of a list on {len(job.data):,} rows",
            "Use compare_rules with method='crossfit', or a sample of the rows.",
        )
        rewards = _predict_training_sets(q_learner, job, N_BLOCKS)
        features = get_features(job.cache)
        score_block = partial(_score_block, features, settings, max_clauses, rewards)
        return score_by_fold(job, N_BLOCKS, BLOCKS, score_block)

    key = (q_learner, job.rows, job.seed)
    predict = partial(try_shortcut, q_learner, replace(job, predict_all_rows=True))
    by_row = job.cache.get_or_compute(("leave-one-out Q", key), predict)
    if by_row is None or np.isnan(by_row.scores).all():
        return None
    make_folds = partial(_make_tuning_folds, q_learner, settings, job, by_row.scores)
    folds = job.cache.get_or_compute(("list tuning folds", key, settings), make_folds)
    features = get_features(job.cache)
    score_fold = partial(_score_fold, features, job.data, settings, max_clauses)
    results = job.workers.map(score_fold, folds, f"Jackknife ({TUNE_PER_FOLD})")
    scores = np.empty((len(job.rows), len(job.data.arms)))
    for fold, result in zip(folds, results, strict=True):
        # A worker process fills copies of the caches; keep them for other lengths.
        scores[fold.mask], fold.tuner, fold.paths = result
    methods = [] if settings.fixed_penalties else [TUNE_PER_FOLD]
    return LeaveOneOutScores(scores, tuple(dict.fromkeys([*methods, *by_row.methods])))


def _make_tuning_folds(
    q_learner: Estimator, settings: ListSettings, job: JackknifeJob, by_row: FloatArray
) -> list[_TuningFold]:
    features, cv = get_features(job.cache), job.make_folds(N_TUNING_FOLDS)
    folds, rewards = [], {}
    if not settings.fixed_penalties:
        # A fold shares its penalties, so their Q-learner must exclude all of it.
        rewards = _predict_training_sets(q_learner, job, N_TUNING_FOLDS)
    for index in range(len(cv.held_out)):
        (train, test), mask, tuner = cv.get_split(index), cv.get_test_mask(index), None
        if rewards:
            subset = features.take_rows(np.flatnonzero(train))
            data, in_sample = job.data.take(train), rewards[int(train.argmin())]
            adapted = settings.adapt_min_share(data.arm)
            tuner = ListBuilder(
                subset, in_sample, None, adapted, data.normalized_weights
            )
        folds.append(_TuningFold(mask, test, by_row[mask], tuner, [{} for _ in test]))
    return folds


def _score_fold(
    features: Features,
    data: TreatmentData,
    settings: ListSettings,
    max_clauses: int,
    fold: _TuningFold,
) -> tuple[FloatArray, ListBuilder | None, list[GreedyPaths]]:
    """Tune without a fold, then build a list without each of its rows."""
    penalties = settings.fixed_penalties
    if fold.tuner:
        penalties = fold.tuner.tune_penalties(max_clauses)
    _, n_rows, n_arms = fold.rewards.shape
    scores = np.full((len(fold.rows), n_arms), np.nan)
    for k, row in enumerate(fold.rows):
        train = np.delete(np.arange(n_rows), row)
        rewards = fold.rewards[k, train]
        if not np.isnan(rewards).any():
            subset, others = features.take_rows(train), data.take(train)
            adapted = settings.adapt_min_share(others.arm)
            weights, paths = others.normalized_weights, fold.paths[k]
            builder = ListBuilder(subset, rewards, None, adapted, weights, paths)
            clauses = builder.build_list(penalties, max_clauses)
            values = dict(enumerate(features.values[[row]].T))
            scores[k] = score_arms(clauses, values, 1, n_arms)
    return scores, fold.tuner, fold.paths


def _score_block(
    features: Features,
    settings: ListSettings,
    max_clauses: int,
    by_block: dict[int, FloatArray],
    job: JackknifeJob,
    train: BoolArray,
    rows: IntArray,
) -> LeaveOneOutScores:
    subset = features.take_rows(np.flatnonzero(train))
    rewards = by_block[int(train.argmin())]
    data = job.data.take(train)
    settings, weights = settings.adapt_min_share(data.arm), data.normalized_weights
    builder = make_builder(subset, rewards.__getitem__, None, settings, weights)
    clauses = builder.build_list(builder.tune_penalties(max_clauses), max_clauses)
    values, n_arms = dict(enumerate(features.values[rows].T)), len(job.data.arms)
    return LeaveOneOutScores(score_arms(clauses, values, len(rows), n_arms), ())


def _predict_training_sets(
    q_learner: Estimator, job: JackknifeJob, n_folds: int
) -> dict[int, FloatArray]:
    """Return each training set's in-sample rewards, keyed by its first held-out row."""

    def compute_predictions() -> dict[int, FloatArray]:
        fit, cv = partial(_fit_and_predict, q_learner, job), job.make_folds(n_folds)
        return dict(map_folds(fit, cv, job.workers, "Jackknife (Q-learner by fold)"))

    key = ("Q by training set", q_learner, job.rows, job.seed, n_folds)
    return job.cache.get_or_compute(key, compute_predictions)


def _fit_and_predict(
    q_learner: Estimator, job: JackknifeJob, split: FoldSplit
) -> tuple[int, FloatArray]:
    X, y = take_rows(job.X, split.train), job.y[split.train]
    rewards = call_isolated(fit_clone(q_learner, X, y), "decision_function", X)
    return int(split.train.argmin()), rewards
