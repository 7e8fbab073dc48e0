"""Backward induction: each stage's pseudo-outcome includes the later rules' value."""

import numpy as np

from skitr.data.checks.alignment import check_columns_not_mixed
from skitr.data.multi_stage_data import MultiStageData, StageDecisionPoint
from skitr.data.recommendations import predict_arm_indices
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates, compute_sequential_scores
from skitr.resampling.cross_fitting import Fold, cross_fit
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import make_k_fold
from skitr.rules.q_learner import QLearner
from skitr.utils.introspection import OutcomePredictor, find_predictor, predict_rewards
from skitr.utils.messages import annotate_errors, format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Table

_N_FOLDS = 3
# With fewer units in an arm, a training fold is too small for a rule's own tuning.
_MIN_UNITS_PER_ARM = 6


def fit_stage_rules(
    rules: list[Estimator], cache: FitCache, data: MultiStageData, seed: int
) -> list[dict[int, Estimator]]:
    """Return, for each stage, a fitted clone of its rule per available arms mask."""
    histories = data.extract_histories(cache.X)
    check_columns_not_mixed(histories[-1], data.ranks)
    for point in data.decision_points:
        _check_all_arms_received(point)
    fitted: list[dict[int, Estimator]] = [{} for _ in rules]

    def fit_point(point: StageDecisionPoint, point_data: TreatmentData) -> FloatArray:
        rule, mask = rules[point.stage], point.available_arms_mask
        # Regimes with the same pseudo-outcome at a decision point share its fits.
        point_cache = cache.get_or_compute(
            ("point cache", point.stage, mask, point_data.outcome),
            lambda: FitCache(
                histories[point.stage].iloc[point.rows], point_data.to_target()
            ),
        )
        with annotate_errors(point.location):
            fitted[point.stage][mask] = model = point_cache.fit(rule)
            if not point.stage:
                # No stage learns from the first stage's pseudo-outcome.
                return point_data.reward
            scores = _cross_fit_scores(rule, point_cache, point_data, seed)
            return _compute_pseudo_outcome(model, point_cache.X, point_data, scores)

    compute_sequential_scores(data, fit_point)
    return fitted


def _compute_pseudo_outcome(
    fitted: Estimator, X: Table, data: TreatmentData, out_of_fold_scores: FloatArray
) -> FloatArray:
    """Estimate each row's reward under the fitted rule's arm.

    A rule's training value is optimistic, which would favor the earlier arms that lead
    the most rows to this decision point. So the mean is that of `out_of_fold_scores`.
    """
    if find_predictor(fitted, OutcomePredictor) is None:
        return out_of_fold_scores
    # The rule's outcome model avoids the variance of weighting. Only its contrasts
    # between arms are used, so its errors about the earlier stages cancel.
    predictions, rows = predict_rewards(fitted, X), np.arange(len(data))
    recommended = predict_arm_indices(fitted, X, data.arms)
    reward = data.reward + predictions[rows, recommended] - predictions[rows, data.arm]
    centered: FloatArray = reward + (out_of_fold_scores - reward).mean()
    return centered


def _cross_fit_scores(
    rule: Estimator, cache: FitCache, data: TreatmentData, seed: int
) -> FloatArray:
    """Return each row's AIPW score under the rule as fitted without that row."""
    if data.decision_points[0].count_units().min() < _MIN_UNITS_PER_ARM:
        return _score_rows(rule, cache, cache.X, data)

    def score_fold(fold: Fold) -> FloatArray:
        return _score_rows(rule, fold.cache, fold.X_test, data.take(fold.test))

    X, y, workers = cache.X, cache.y, Workers(1, verbose=False)
    cv = make_k_fold(data, seed, n_folds=_N_FOLDS)
    result = cross_fit(
        {"": score_fold}, X, y, cv=cv, data=data, workers=workers, cache=cache
    )
    return np.asarray(result.predictions[""][0])


def _score_rows(
    rule: Estimator, training: FitCache, X: Table, data: TreatmentData
) -> FloatArray:
    """Fit the rule on `training`, and return its AIPW scores for X and `data`."""
    outcome_model = fitted = training.fit(rule)
    if find_predictor(fitted, OutcomePredictor) is None:
        outcome_model = training.fit(QLearner("linear"))
    nuisance = NuisanceEstimates(data, predict_rewards(outcome_model, X))
    return nuisance.compute_rule_scores(predict_arm_indices(fitted, X, data.arms))


def _check_all_arms_received(point: StageDecisionPoint) -> None:
    unused = np.bincount(point.arm, minlength=len(point.arms)) == 0
    if unused.any():
        raise ValueError(
            f"No training row received {format_values(point.arms[unused])} at "
            f"{point.location}. If a splitter made these rows, pass cv=ArmKFold()."
        )
