"""Stratum effects, which an outcome model that predicts from X alone can miss."""

from collections.abc import Callable
from copy import copy

import numpy as np

from skitr.data.outcomes.observation import has_observation_records
from skitr.data.strata import sum_by_cell
from skitr.data.treatment_data import TreatmentData
from skitr.inference.distribution import divide_or_zero
from skitr.resampling.cross_fitting import Fold
from skitr.utils.types import BoolArray, FloatArray, IntArray, Target

# If an arm has one unit in a stratum, that unit's effect comes from the other arms
# alone. Their noise then enters each contrast twice, which standard errors miss.
_MIN_EXPECTED_UNITS_PER_ARM = 1.5


def predict_with_stratum_effects(
    predict: Callable[[Fold], FloatArray],
    get_training_target: Callable[[Fold], Target],
    fold: Fold,
) -> FloatArray:
    """Return `predict(fold)` plus the effect of each test row's stratum.

    The effects are shrunken means of residuals, and use no outcome of a test row.
    """
    data = fold.data
    assert isinstance(data, TreatmentData)
    whole = copy(fold)
    whole.cache, whole.test = fold.cache, np.arange(len(data))
    predictions = predict(whole)

    strata, n_arms = data.stratum_indices, len(data.arms)
    weights = data.likelihood_weights * _is_adjustable(data, strata)
    train = np.where(fold.train, weights, 0)
    test = np.where(fold.train, 0, weights)
    train_sizes, test_sizes = np.bincount(strata, train), np.bincount(strata, test)

    def estimate_effects(values: FloatArray, sizes: FloatArray) -> FloatArray:
        means, noise = _average_arm_means(strata, data.arm, n_arms, values, train)
        return _shrink_means(means, sizes, noise)

    fitted = predictions[np.arange(len(data)), data.arm]
    rewards = data.reward.copy()
    if has_observation_records(fold.y):
        # The pseudo-outcomes in `data` come from models that saw the test rows.
        training = TreatmentData.from_target(get_training_target(fold))
        rewards[fold.train] = training.reward
    effects = estimate_effects(rewards - fitted, train_sizes)
    # A model that overfits absorbs stratum effects in its training predictions only,
    # so its residuals lack the amount by which those exceed its test predictions.
    test_sums = np.column_stack([np.bincount(strata, test * p) for p in predictions.T])
    test_means = divide_or_zero(test_sums, test_sizes[:, None])
    effects += estimate_effects(
        fitted - test_means[strata, data.arm],
        divide_or_zero(train_sizes * test_sizes, train_sizes + test_sizes),
    )
    return np.asarray((predictions + effects[strata, None])[fold.test])


def _is_adjustable(data: TreatmentData, strata: IntArray) -> BoolArray:
    """Return whether each row's stratum expects more than one unit in every arm."""
    expected = np.fmin.reduce(data.propensity_matrix, axis=1)
    if data.groups is not None:
        cells = np.unique(data.groups * len(data) + strata, return_inverse=True)[1]
        expected /= np.bincount(cells)[cells]
    totals = np.bincount(strata, expected)
    return np.asarray(totals[strata] > _MIN_EXPECTED_UNITS_PER_ARM)


def _average_arm_means(
    strata: IntArray,
    arm: IntArray,
    n_arms: int,
    values: FloatArray,
    weights: FloatArray,
) -> tuple[FloatArray, float]:
    """Return each stratum's average of its arm means, and the variance within cells.

    Unlike the pooled mean, the average does not depend on which arm is held out.
    """
    values = np.where(weights > 0, values, 0)
    totals = sum_by_cell(strata, arm, n_arms, weights)
    means = divide_or_zero(sum_by_cell(strata, arm, n_arms, weights * values), totals)
    squares = weights @ np.square(values - means[strata, arm])
    degrees_of_freedom = max(
        int(np.count_nonzero(weights) - np.count_nonzero(totals)), 1
    )
    arm_counts = np.count_nonzero(totals, axis=1).clip(min=1)
    return means.sum(axis=1) / arm_counts, float(squares / degrees_of_freedom)


def _shrink_means(means: FloatArray, sizes: FloatArray, noise: float) -> FloatArray:
    """Center means of variance noise / sizes, and shrink them by empirical Bayes.

    The variance between strata is DerSimonian and Laird's moment estimate.
    """
    n_strata, total = np.count_nonzero(sizes), sizes.sum()
    if n_strata < 2:
        return np.zeros_like(means)
    centered = means - sizes @ means / total
    excess = max(float(sizes @ np.square(centered) - (n_strata - 1) * noise), 0)
    signal = sizes * excess / (total - sizes @ sizes / total)
    return np.asarray(centered * divide_or_zero(signal, signal + noise))
