"""The score test of the null that every effect is constant.

It has a statistic for each kind of alternative. Their p-values are combined by a
weighted harmonic mean, and one wild bootstrap calibrates all of it.
"""

import numpy as np

from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.heterogeneity.bayes_factors import (
    compute_log_bayes_factors,
    make_shape_prior,
    pool_bayes_factors,
    score_shapes,
)
from skitr.evaluation.heterogeneity.screening import MainEffectScreen
from skitr.evaluation.heterogeneity.sign_flips import (
    SignFlipBootstrap,
    compute_arm_contrasts,
    compute_prognosis,
    compute_tail_fractions,
)
from skitr.evaluation.heterogeneity.terms import Covariates, CovariateTerms
from skitr.inference.aipw import NuisanceEstimates
from skitr.utils.types import FloatArray, IntArray

_SHARES = {
    "one covariate": 0.4,
    "many covariates": 0.2,
    "product": 0.15,
    "pair": 0.15,
    "prognosis": 0.1,
}
# The share of the prior that follows the main effects; the rest is uniform.
_SCREENED_SHARE = 0.6
_MIN_PROGNOSTIC_Z = 3.0
# Products are formed among this many linear terms, those with the highest prior.
MAX_PRODUCT_FACTORS = 48
# Prior variances of a product alone, and of each of a pair's two lines and product.
_PRODUCT_VARIANCE, _PAIR_VARIANCE = 20.0, 5.0


def compute_score_p_value(
    covariates: Covariates, nuisance: NuisanceEstimates, n_draws: int, seed: int
) -> float:
    """Test whether any contrast of the arms' AIPW scores depends on the covariates."""
    data, contrasts = nuisance.data, compute_arm_contrasts(nuisance)
    assert isinstance(data, TreatmentData)
    blocks = {index: terms.linear for index, terms in covariates.iter_terms()}
    if not blocks:
        return 1.0
    counts = np.array([block.shape[1] for block in blocks.values()])
    column_indices, linear = np.repeat([*blocks], counts), np.hstack([*blocks.values()])
    linear = (linear - linear.mean(axis=0)) / linear.std(axis=0)
    weights = data.relative_weights * _compute_overlap_weights(data)
    bootstrap = SignFlipBootstrap(contrasts, weights, data, n_draws, seed)
    screen = MainEffectScreen(data, contrasts, linear, column_indices)
    statistics, prior = _scan_covariates(covariates, bootstrap, screen)
    term_prior = np.repeat(prior / counts, counts)
    statistics |= _scan_pairs(linear, column_indices, term_prior, bootstrap)
    statistics |= _scan_prognosis(nuisance, bootstrap)
    combined = np.sum(
        [
            _SHARES[name] / compute_tail_fractions(s, s)
            for name, s in statistics.items()
        ],
        axis=0,
    )
    return float(compute_tail_fractions(combined, combined[0]))


def _compute_overlap_weights(data: TreatmentData) -> FloatArray:
    """Return weights that are inversely proportional to the scores' variance.

    A constant effect is constant under any weights that depend on the covariates alone.
    """
    with np.errstate(divide="ignore"):
        weights = 1 / (1 / data.propensity_matrix).sum(axis=1)
    return np.ones(len(data)) if np.isnan(weights).any() else weights


def _scan_covariates(
    covariates: Covariates, bootstrap: SignFlipBootstrap, screen: MainEffectScreen
) -> tuple[dict[str, FloatArray], FloatArray]:
    """Return the statistics that sum over covariates, and each covariate's prior."""
    uniform, screened, quadratic_forms, probabilities = [], [], [], []
    for index, terms in covariates.iter_terms():
        squares = bootstrap.compute_squared_statistics(terms.matrix)
        shapes = score_shapes(squares, terms)
        probability, posterior = screen.compute_probabilities(index, terms)
        probabilities.append(probability)
        uniform.append(pool_bayes_factors(shapes, make_shape_prior(terms)))
        screened.append(pool_bayes_factors(shapes, posterior))
        n_linear = 1 if terms.is_ordered else terms.basis.shape[1]
        quadratic_forms.append(squares[..., :n_linear].mean(axis=(1, 2)))
    priors = (
        np.full(len(uniform), (1 - _SCREENED_SHARE) / len(uniform)),
        _SCREENED_SHARE * np.array(probabilities) / sum(probabilities),
    )
    factors = np.column_stack(uniform + screened)[:, None]
    statistics = {
        "one covariate": pool_bayes_factors(factors, np.concatenate(priors)),
        "many covariates": np.add(*priors) @ quadratic_forms,
    }
    return statistics, np.add(*priors)


def _scan_pairs(
    linear: FloatArray,
    column_indices: IntArray,
    prior: FloatArray,
    bootstrap: SignFlipBootstrap,
) -> dict[str, FloatArray]:
    """Return the statistics for a product of two covariates, alone and with both."""
    selected = np.argsort(-prior, kind="stable")[:MAX_PRODUCT_FACTORS]
    linear, column_indices, prior = (
        linear[:, selected],
        column_indices[selected],
        prior[selected],
    )
    squares = bootstrap.compute_squared_statistics(linear)
    lines = compute_log_bayes_factors(squares, _PAIR_VARIANCE)
    products, pairs = [], []
    for first, column_index in enumerate(column_indices):
        if not len(others := np.flatnonzero(column_indices > column_index)):
            continue
        terms = linear[:, [first]] * linear[:, others]
        squares = bootstrap.compute_squared_statistics(terms)
        alone = compute_log_bayes_factors(squares, _PRODUCT_VARIANCE)
        products.append(pool_bayes_factors(alone, np.ones(len(others))))
        joint = compute_log_bayes_factors(squares, _PAIR_VARIANCE)
        joint += lines[..., [first]] + lines[..., others]
        pairs.append(pool_bayes_factors(joint, prior[first] * prior[others]))
    by_name = {"product": products, "pair": pairs} if pairs else {}
    return {name: np.logaddexp.reduce(each) for name, each in by_name.items()}


def _is_prognostic(prognosis: FloatArray, data: TreatmentData) -> bool:
    """Return whether predictions clearly correlate with the reward within the arms."""
    counts = np.bincount(data.arm)
    predicted, observed = (
        values - (np.bincount(data.arm, values) / counts)[data.arm]
        for values in (prognosis, data.reward)
    )
    products = predicted * observed
    return bool(products.sum() > _MIN_PROGNOSTIC_Z * np.linalg.norm(products))


def _scan_prognosis(
    nuisance: NuisanceEstimates, bootstrap: SignFlipBootstrap
) -> dict[str, FloatArray]:
    """Return the statistic for an effect that varies with the predicted outcome."""
    data, prognosis = nuisance.data, compute_prognosis(nuisance)
    assert isinstance(data, TreatmentData)
    # Without a prognostic signal, a row's prediction mostly reflects that its own
    # outcome was held out. Where the arms' variances differ, that mimics modification.
    if not _is_prognostic(prognosis, data):
        return {}
    # In the user's sign, the deciles do not depend on lower_is_better.
    terms = CovariateTerms.from_numbers(data.sign * prognosis)
    shapes = score_shapes(bootstrap.compute_squared_statistics(terms.matrix), terms)
    return {"prognosis": pool_bayes_factors(shapes, make_shape_prior(terms))}
