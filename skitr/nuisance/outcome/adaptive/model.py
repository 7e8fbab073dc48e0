"""The adaptive model's interface to QLearner."""

from dataclasses import replace
from functools import partial

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.adaptive.projections import (
    compute_components,
    compute_factor_axes,
)
from skitr.nuisance.outcome.adaptive.random_intercepts import RandomIntercepts
from skitr.nuisance.outcome.adaptive.rare_arms import iter_separable_arms
from skitr.nuisance.outcome.built_in import BayesianModel
from skitr.nuisance.outcome.sandwich import Sandwich
from skitr.regressors.quantization import clip_and_quantize
from skitr.utils.types import FloatArray
lazy from skitr.nuisance.outcome.adaptive import mixture
lazy from skitr.nuisance.outcome.adaptive.training import Trainer

_N_SUBSAMPLE_ROWS = 300
_SUPPORT_QUANTILES = (0.025, 0.975)


class AdaptiveModel(BayesianModel):
    """A Bayesian average of regressions on shared and arm-specific basis terms."""

    def fit_encoded(self, Z: FloatArray, data: TreatmentData) -> None:
        """Sample the posterior."""
        self._factor_axes = compute_factor_axes(Z, self.seed)
        Z, n_factors = self._append_factors(Z), len(self._factor_axes)
        components = compute_components(Z, n_factors, len(data.arms), self.seed)
        rng = np.random.default_rng(self.seed)
        trainer = Trainer(Z, components, data, len(data.arms), rng)
        self._posterior, residuals, precisions = trainer.sample_posterior(self.limits)
        nonlinear = self._predict_nonlinear_part(Z[:: 1 + len(Z) // _N_SUBSAMPLE_ROWS])
        self.sandwich = Sandwich.from_residuals(
            data, residuals, precisions, nonlinear, bool(RandomIntercepts(data.groups))
        )
        predict = partial(self._posterior.predict, Z)
        for rows, prob in iter_separable_arms(data, predict):
            self._fit_separate_arm(Z[rows], data.take(rows), prob, rng)

    def predict_encoded(self, Z: FloatArray) -> FloatArray:
        """Return the posterior mean, of shape (n_samples, n_arms)."""
        return self._posterior.predict(self._append_factors(Z))

    def compute_effect_variance(self, Z: FloatArray, reference: int) -> FloatArray:
        """Return the variance of each effect over the posterior draws."""
        return mixture.compute_effect_variance(
            self._posterior, self._append_factors(Z), reference
        )

    def _fit_separate_arm(
        self,
        Z: FloatArray,
        data: TreatmentData,
        weight: float,
        rng: np.random.Generator,
    ) -> None:
        """Mix in a fit of one arm's rows, with this `weight` in that arm."""
        arm = data.arm[0]
        # Its index becomes 0. The other labels remain, for the overlap weights.
        data = replace(data, arms=np.roll(data.arms, -arm), arm=data.arm - arm)
        trainer = Trainer(Z, compute_components(Z, 0, 1, self.seed), data, 1, rng)
        self._posterior = mixture.Mixture(
            self._posterior,
            trainer.sample_posterior(self.limits).posterior,
            weights=weight * (np.arange(len(data.arms)) == arm),
            seed=int(rng.integers(2**32)),
            support=np.quantile(Z, _SUPPORT_QUANTILES, axis=0),
        )

    def _predict_nonlinear_part(self, Z: FloatArray) -> FloatArray:
        """Return the predictions, less their least squares fit on Z."""
        outcomes, design = self._posterior.predict(Z), np.c_[np.ones(len(Z)), Z]
        return np.asarray(outcomes - design @ np.linalg.lstsq(design, outcomes)[0])

    def _append_factors(self, Z: FloatArray) -> FloatArray:
        if not len(self._factor_axes):
            return Z
        return np.hstack([Z, clip_and_quantize(Z @ self._factor_axes.T)])
