"""The shadow price at which a rule satisfies its budget, out of sample too.

A flexible model's predictions vary more in sample than out of sample, so a price set
on training rows can overspend on new ones. Cross-fitting estimates that bias in spend,
not in price: each fold's model has its own offset and scale, so its price does not
transfer to the model fitted on all rows.

Spends are weighted means over the subjects, in excess of the cheapest arms' cost.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.resampling.cross_fitting import Fold, cross_fit
from skitr.resampling.folds import make_k_fold
from skitr.rules.budget.convex_hull import ConvexHull, break_ties, sort_upgrades
from skitr.utils.isolation import call_isolated
from skitr.utils.types import Estimator, FloatArray, Table, Target

_RTOL = 1e-12


@dataclass(frozen=True)
class SpendBias:
    """Out-of-fold spend minus training spend, as a function of the training spend.

    Attributes
    ----------
    thresholds : ndarray
        The training spend above which each out-of-fold upgrade is selected; sorted.
    spends : ndarray
        The cumulative out-of-fold spend on those upgrades, from 0.
    max_spends, fractions : ndarray
        Each fold's maximum training spend, and its fraction of the total weight.
    """

    thresholds: FloatArray
    spends: FloatArray
    max_spends: FloatArray
    fractions: FloatArray

    @classmethod
    def from_cross_fit(
        cls,
        q_learner: Estimator,
        X: Table,
        y: Target,
        data: TreatmentData,
        costs: FloatArray,
        seed: int,
    ) -> Self:
        """Estimate the bias by 5-fold cross-fitting."""
        keys = np.random.default_rng(seed).uniform(size=len(data))
        weights = data.relative_weights

        def predict_fold(fold: Fold) -> FloatArray:
            rewards = call_isolated(fold.cache.fit(q_learner), "decision_function", X)
            hull = ConvexHull(rewards, costs)
            ratio, cost = break_ties(hull.ratio, keys), hull.extra_cost
            train_ratio, spend = _accumulate_spend(
                ratio[fold.train], cost[fold.train], weights[fold.train]
            )
            threshold = spend[np.searchsorted(-train_ratio, -ratio[fold.test])]
            max_spend = np.full(len(threshold), spend[-1])
            return np.column_stack([threshold, cost[fold.test], max_spend])

        cv = make_k_fold(data, seed)
        [table] = cross_fit({"": predict_fold}, X, y, cv=cv, data=data).predictions[""]
        threshold, cost = np.hsplit(table[:, :-1], 2)
        threshold, cost = threshold[cost > 0], (cost * weights[:, None])[cost > 0]
        order = np.argsort(threshold, kind="stable")
        spends = np.append(0.0, np.cumsum(cost[order]) / weights.sum())
        max_spends, codes = np.unique(table[:, -1], return_inverse=True)
        fractions = np.bincount(codes, weights) / weights.sum()
        return cls(threshold[order], spends, max_spends, fractions)

    def predict_spend(self, train_spend: FloatArray) -> FloatArray:
        """Return the out-of-sample spend at each training spend."""
        spend_bias = self.spends[
            np.searchsorted(self.thresholds, train_spend, side="left")
        ]
        for max_spend, fraction in zip(self.max_spends, self.fractions, strict=True):
            spend_bias -= fraction * np.minimum(train_spend, max_spend)
        return np.maximum(train_spend + spend_bias, 0)


def find_shadow_price(
    hull: ConvexHull,
    keys: FloatArray,
    weights: FloatArray,
    budget: float,
    spend_bias: SpendBias,
) -> tuple[float, float, float]:
    """Find the lowest price that satisfies `budget` both in and out of sample.

    Returns the price, its out-of-sample spend, and the spend lost to duplicate rows.
    """
    if not budget:
        return np.inf, 0.0, 0.0
    ratio, spend = _accumulate_spend(
        break_ties(hull.ratio, keys), hull.extra_cost, weights
    )
    new_spend = spend_bias.predict_spend(spend)
    exceeds_budget = np.maximum(spend, new_spend) > budget * (1 + _RTOL)
    if not exceeds_budget.any():
        return 0.0, float(new_spend[-1]), 0.0
    n_feasible = int(exceeds_budget.argmax()) - 1
    # Duplicate rows have the same key, so no price separates them.
    count = int(np.searchsorted(-ratio, -ratio[n_feasible], side="left"))
    price = float(ratio[count - 1 : count + 1].mean()) if count else np.inf
    return price, float(new_spend[count]), float(spend[n_feasible] - spend[count])


def _accumulate_spend(
    ratio: FloatArray, extra_cost: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the sorted ratios, and the spend after 0, 1, ... of those upgrades."""
    order = sort_upgrades(ratio)
    costs = (extra_cost * weights[:, None]).ravel()[order]
    spend = np.append(0.0, np.cumsum(costs) / weights.sum())
    return ratio.ravel()[order], spend
