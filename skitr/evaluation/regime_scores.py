"""Cross-fitted, sequentially doubly robust scores of multi-stage regimes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from skitr.data.multi_stage_data import MultiStageData, StageDecisionPoint
from skitr.data.recommendations import predict_regime_indices
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates, compute_sequential_scores
from skitr.resampling.cross_fitting import OUTCOME_MODEL, Fold, ModelRole, cross_fit
from skitr.resampling.failures import FailureLog
from skitr.resampling.folds import Folds
from skitr.utils.fitting import fit_clone
from skitr.utils.introspection import predict_rewards
from skitr.utils.messages import annotate_errors
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, IntArray, Table, Target


def cross_fit_regime_scores(
    rules: Mapping[str, Estimator],
    fixed: Sequence[IntArray],
    outcome_model: Estimator,
    X: Table,
    y: Target,
    data: MultiStageData,
    *,
    cv: Folds,
    workers: Workers,
    failures: FailureLog,
) -> tuple[list[IntArray], Iterable[FloatArray]]:
    """Return the rules' arm indices, and the scores of the rules and then of `fixed`.

    Arms have shape (n_repeats, n_samples, n_stages). A rule's scores have shape
    (n_repeats, n_samples); those of a fixed sequence are averaged over the repeats.
    Rules that `failures` records are omitted.
    """
    estimators: dict[str | ModelRole, Any] = {
        name: partial(_predict_test_arms, name, rule, data)
        for name, rule in rules.items()
    }
    estimators[OUTCOME_MODEL] = partial(_score_fold, rules, fixed, outcome_model, data)
    result = cross_fit(
        estimators, X, y, cv=cv, data=data, workers=workers, failures=failures
    )
    scores = result.predictions.pop(OUTCOME_MODEL).transpose(2, 0, 1)
    recommendations = list(result.predictions.values())
    learned_scores = [scores[k] for k, name in enumerate(rules) if name not in failures]
    fixed_scores = scores[len(rules) :].mean(axis=1)
    # A regime that equals a fixed sequence must not differ from it by model noise.
    sequences = [data.mask_after_deviation(arms) for arms in fixed]
    for rule_scores, recommended in zip(learned_scores, recommendations, strict=True):
        for repeat, arms in enumerate(map(data.mask_after_deviation, recommended)):
            for sequence, sequence_scores in zip(sequences, fixed_scores, strict=True):
                if np.array_equal(arms, sequence):
                    rule_scores[repeat] = sequence_scores
    return recommendations, [*learned_scores, *fixed_scores]


def _predict_all_arms(
    name: str, rule: Estimator, data: MultiStageData, fold: Fold
) -> IntArray:
    """Recommend for the training rows too, from which earlier stages' models learn."""
    return fold.cache.get_or_compute(
        ("regime arms", name),
        lambda: predict_regime_indices(fold.cache.fit(rule), fold.X, data),
    )


def _predict_test_arms(
    name: str, rule: Estimator, data: MultiStageData, fold: Fold
) -> IntArray:
    return np.asarray(_predict_all_arms(name, rule, data, fold)[fold.test], np.int8)


def _score_fold(
    rules: Mapping[str, Estimator],
    fixed: Sequence[IntArray],
    outcome_model: Estimator,
    data: MultiStageData,
    fold: Fold,
) -> FloatArray:
    """Return the test rows' scores, a column per rule and then per fixed sequence."""
    histories = data.extract_histories(fold.X)

    def score_point(
        arms: IntArray, point: StageDecisionPoint, point_data: TreatmentData
    ) -> FloatArray:
        train = fold.train[point.rows]

        def predict_point_rewards() -> FloatArray:
            history = histories[point.stage].iloc[point.rows]
            with annotate_errors(point.location):
                target = point_data.take(train).to_target()
                fitted = fit_clone(outcome_model, history[train], target)
                return predict_rewards(fitted, history)

        # Regimes that agree at all later stages have the same outcome, and one model.
        key = point.stage, point.available_arms_mask, point_data.outcome[train]
        predictions = fold.cache.get_or_compute(key, predict_point_rewards)
        nuisance = NuisanceEstimates(point_data, predictions)
        return nuisance.compute_rule_scores(point.select_arms(arms))

    def score_regime(arms: IntArray) -> FloatArray:
        return compute_sequential_scores(data, partial(score_point, arms))[fold.test]

    learned = [
        np.full_like(data.outcome[fold.test], np.nan)
        if name in fold.failures
        else score_regime(_predict_all_arms(name, rule, data, fold))
        for name, rule in rules.items()
    ]
    return np.column_stack([*learned, *map(score_regime, fixed)])
