"""The default model on large data: LightGBM on the adaptive model's residuals.

One booster fits the shared residual, then one per arm fits its contrast with the other
arms. All stop early, so without heterogeneity they add no difference between arms.
"""

from typing import Any

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.adaptive.model import AdaptiveModel
from skitr.nuisance.outcome.boosters import BoosterEnsemble, BoosterTrainer
from skitr.nuisance.outcome.built_in import BayesianModel
from skitr.resampling.folds import assign_group_folds
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

_MAX_TREES = 400
_N_SUBSAMPLE_ROWS = 2_000
# Rows times trees. Above it there are fewer trees, with a higher learning rate.
_MAX_OPERATIONS = 3e7


class BoostingModel(BayesianModel):
    """The sum of the adaptive model, a shared booster and a booster per arm."""

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome, clipped to `outcome_range` if there is one."""
        outcomes, bounds = super().predict(X), self.outcome_range
        return outcomes if bounds is None else outcomes.clip(*bounds)

    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Fit the three stages, each on the residuals of the preceding ones."""
        rng, all_rows = np.random.default_rng(self.seed), np.arange(len(Z))
        held_out = assign_group_folds(data.arm, data.groups, 5, self.seed) == 0
        self._base = AdaptiveModel(self.seed)
        self._base.limits = self.limits
        self._base.fit_encoded(Z, data)
        residuals = data.outcome - self._base.predict_encoded(Z)[all_rows, data.arm]
        trainer = BoosterTrainer(Z, data.normalized_weights, self.seed)
        boosters = [_fit_booster(trainer, residuals, all_rows, held_out)]
        residuals -= BoosterEnsemble(boosters, Z.shape[1]).predict(Z)[:, 0]

        for arm in range(len(data.arms)):
            # Equally many rows of other arms, negated, cancel any remaining shared
            # signal, which trees on one arm alone would fit as heterogeneity.
            in_arm = data.arm == arm
            strata = [np.flatnonzero(in_arm), np.flatnonzero(~in_arm)]
            size = min(len(s) for s in strata)
            rows = np.sort(np.concatenate([rng.permutation(s)[:size] for s in strata]))
            contrast = 2 * (1 - in_arm.mean()) * np.where(in_arm, residuals, -residuals)
            boosters.append(_fit_booster(trainer, contrast, rows, held_out))
        self._boosters = BoosterEnsemble(boosters, Z.shape[1])
        self.sandwich = self._base.sandwich
        subsample = Z[:: 1 + len(Z) // _N_SUBSAMPLE_ROWS]
        self._mean_squares = np.square(self._boosters.predict(subsample)).mean(axis=0)[
            1:
        ]

    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return the sum of the stages, of shape (n_samples, n_arms)."""
        boosted = self._boosters.predict(Z)
        return self._base.predict_encoded(Z) + boosted[:, :1] + boosted[:, 1:]

    def compute_effect_variance(self, Z: FloatArray, reference: int) -> FloatArray:
        """Return the adaptive model's variance, plus the boosters' mean squares.

        Boosters have no posterior. Their error is taken to be as large as their output.
        """
        variances = self._base.compute_effect_variance(Z, reference)
        return np.asarray(
            variances + self._mean_squares + self._mean_squares[reference]
        )


def _fit_booster(
    trainer: BoosterTrainer, target: FloatArray, rows: IntArray, held_out: BoolArray
) -> Any:
    """Return a booster, or None if it does not reduce the validation error."""
    train, test = rows[~held_out[rows]], rows[held_out[rows]]
    if not (len(train) and len(test)):
        return None
    n_trees = int(np.clip(_MAX_OPERATIONS / len(train), 60, _MAX_TREES))
    learning_rate = min(0.1 * np.sqrt(_MAX_TREES / n_trees), 0.3)
    params = {
        "learning_rate": learning_rate,
        "num_leaves": int(np.clip(np.sqrt(len(train)) / 10, 6, 31)),
        "min_data_in_leaf": 20,
        "lambda_l2": 10.0,
        "boost_from_average": False,
    }
    stopping_rounds = round(1.5 / learning_rate)
    return trainer.train_booster(params, n_trees, stopping_rounds, target, train, test)
