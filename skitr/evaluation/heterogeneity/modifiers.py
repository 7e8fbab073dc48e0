"""Marginal tests of each covariate as an effect modifier, and their directions."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.heterogeneity.bayes_factors import (
    make_shape_prior,
    pool_bayes_factors,
    score_shapes,
)
from skitr.evaluation.heterogeneity.sign_flips import (
    SignFlipBootstrap,
    compute_arm_contrasts,
    compute_tail_fractions,
)
from skitr.evaluation.heterogeneity.terms import Covariates, Subgroup
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.effects import (
    ESTIMATE_COLUMNS,
    estimate_average_effect,
    tabulate_estimates,
)
from skitr.utils.types import FloatArray

_ERROR_RATE = 0.05
_NUMERIC_COLUMNS = (*ESTIMATE_COLUMNS, "effect_inside", "effect_outside")
# In z². An interval describes a covariate only if it clearly beats every threshold.
_INTERVAL_PENALTY = 4.0
# By kind of subgroup: the direction where its effect is lower, and where it is higher.
_DIRECTIONS = {
    "threshold": ("decreasing", "increasing"),
    "interval": ("U-shaped", "inverted U-shaped"),
    "level": ("lower", "higher"),
    "missing": ("lower", "higher"),
}


def compute_modifier_p_values(
    covariates: Covariates, nuisance: NuisanceEstimates, n_draws: int, seed: int
) -> dict[int, float]:
    """Return Westfall and Young's step-down p-values by column index, strongest first.

    Constant columns are omitted.
    """
    data, contrasts = nuisance.data, compute_arm_contrasts(nuisance)
    bootstrap = SignFlipBootstrap(contrasts, data.relative_weights, data, n_draws, seed)
    statistics: dict[int, FloatArray] = {}
    for index, terms in covariates.iter_terms():
        squares = bootstrap.compute_squared_statistics(
            terms.matrix, standardize_draws=True
        )
        shapes = score_shapes(squares, terms)
        statistics[index] = pool_bayes_factors(shapes, make_shape_prior(terms))
    order = sorted(statistics, key=lambda index: -statistics[index][0])
    maxima, p_values = np.full(1 + n_draws, -np.inf), []
    for index in reversed(order):
        maxima = np.maximum(maxima, statistics[index])
        p_values.append(compute_tail_fractions(maxima, statistics[index][0]))
    return dict(zip(order, np.maximum.accumulate(p_values[::-1]).tolist(), strict=True))


def tabulate_modifiers(
    covariates: Covariates,
    nuisance: NuisanceEstimates,
    reference: int,
    p_values: dict[int, float],
) -> pd.DataFrame:
    """Describe each covariate by its subgroup and arm whose effect differs most.

    The rows are in the order of `p_values`, followed by the constant columns.
    """
    data = nuisance.data
    assert isinstance(data, TreatmentData)
    arms = np.delete(np.arange(len(data.arms)), reference)
    scores = nuisance.compute_effect_scores(reference)[:, arms]
    tests = SignFlipBootstrap(scores, data.relative_weights, data, n_draws=0, seed=0)
    rows: dict[int, dict[Any, Any]] = {}
    for index, terms in covariates.iter_terms():
        masks = terms.matrix[:, terms.basis.shape[1] :]
        is_interval = np.array([each.kind == "interval" for each in terms.subgroups])
        squares = tests.compute_squared_statistics(masks)[0]
        squares = squares - _INTERVAL_PENALTY * is_interval
        contrast, best = np.unravel_index(squares.argmax(), squares.shape)
        arm, subgroup = int(arms[contrast]), terms.subgroups[best]
        rows[index] = _compare_with_other_rows(
            nuisance, arm, reference, subgroup, squares.size
        ) | {
            "p_value": p_values[index],
            "subgroup": covariates.format_subgroup(index, subgroup),
            "arm": data.arms.tolist()[arm],
        }
    order = [*p_values, *(k for k in range(len(covariates.names)) if k not in rows)]
    names = [covariates.names[index] for index in order]
    table = pd.DataFrame(
        [rows.get(index, {"p_value": 1.0}) for index in order],
        index=pd.Index(names, name="covariate", tupleize_cols=False),
        columns=[*_NUMERIC_COLUMNS, "direction", "subgroup", "arm"],
        dtype=object,
    )
    return table.astype(dict.fromkeys(_NUMERIC_COLUMNS, float))


def _compare_with_other_rows(
    nuisance: NuisanceEstimates,
    arm: int,
    reference: int,
    subgroup: Subgroup,
    n_candidates: int,
) -> dict[Any, Any]:
    """Estimate the difference in effect, with an interval for its selection."""
    inside, outside = (
        estimate_average_effect(nuisance, arm, reference, mask)
        for mask in (subgroup.mask, ~subgroup.mask)
    )
    difference = inside - outside
    table = tabulate_estimates([difference], level=1 - _ERROR_RATE / n_candidates)
    direction = _DIRECTIONS[subgroup.kind][difference.value > 0]
    effects = {"effect_inside": inside.value, "effect_outside": outside.value}
    return {**table.iloc[0], **effects, "direction": direction}
