"""Prior weights for the global test, from each covariate's main effect.

A covariate that modifies an effect usually also predicts the outcome pooled over the
arms. Under the null, that evidence is asymptotically independent of the evidence for
modification, so it can direct a test (Kooperberg and LeBlanc 2008; Dai et al. 2012).
"""

import numpy as np
from scipy import special
from scipy.sparse.linalg import lsqr

from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.heterogeneity.bayes_factors import (
    make_shape_prior,
    pool_bayes_factors,
    score_shapes,
)
from skitr.evaluation.heterogeneity.terms import CovariateTerms
from skitr.inference.distribution import divide_or_zero
from skitr.utils.types import FloatArray, IntArray

_PRIOR_LOG_ODDS = -1.5
# Below 1, because a modification need not have exactly the main effect's shape.
_SHAPE_TEMPERING = 0.7


class MainEffectScreen:
    """The pooled outcome, adjusted for the covariates' linear terms.

    `linear` has the standardized terms of all covariates, and `column_indices` each
    one's column of X. `contrasts` are the scores that will be tested.
    """

    def __init__(
        self,
        data: TreatmentData,
        contrasts: FloatArray,
        linear: FloatArray,
        column_indices: IntArray,
    ) -> None:
        self._weights, self._column_indices = data.likelihood_weights, column_indices
        root = np.sqrt(self._weights)[:, None]
        # If the arms' variances differ, the outcome is correlated with the contrasts.
        design = np.column_stack([np.eye(len(data.arms))[data.arm], contrasts])
        design = root * divide_or_zero(design, np.abs(design).max(axis=0))
        outcome = root[:, 0] * data.outcome / np.abs(data.outcome).max()
        outcome -= design @ np.linalg.lstsq(design, outcome, rcond=1e-8)[0]
        self._linear = root * linear
        self._coefficients = lsqr(self._linear, outcome, np.sqrt(len(column_indices)))[
            0
        ]
        self._residuals = outcome - self._linear @ self._coefficients

    def compute_probabilities(
        self, index: int, terms: CovariateTerms
    ) -> tuple[float, FloatArray]:
        """Return the probability of a main effect, and that of each of its shapes."""
        own = self._column_indices == index
        partial = self._residuals + self._linear[:, own] @ self._coefficients[own]
        matrix = terms.matrix
        matrix -= np.average(matrix, axis=0, weights=self._weights)
        matrix *= np.sqrt(self._weights)[:, None]
        variances = np.square(matrix).sum(axis=0) * self._residuals.var()
        squares = divide_or_zero(np.square(partial @ matrix), variances)
        shapes, prior = score_shapes(squares, terms), make_shape_prior(terms)
        log_odds = _PRIOR_LOG_ODDS + pool_bayes_factors(shapes[None, None], prior)[0]
        with np.errstate(divide="ignore"):
            posterior = special.softmax(np.log(prior) + _SHAPE_TEMPERING * shapes)
        return float(special.expit(log_odds)), posterior
