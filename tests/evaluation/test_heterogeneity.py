import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skitr import TreatmentData, make_target
from skitr.evaluation.heterogeneity.modifiers import (
    compute_modifier_p_values,
    tabulate_modifiers,
)
from skitr.evaluation.heterogeneity.predictions import PredictedEffects
from skitr.evaluation.heterogeneity.score_test import compute_score_p_value
from skitr.evaluation.heterogeneity.sign_flips import SignFlipBootstrap
from skitr.evaluation.heterogeneity.terms import Covariates
from skitr.inference.aipw import NuisanceEstimates

N_ROWS, N_DRAWS = 600, 199
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N_ROWS, 3)), columns=["a", "b", "c"])
X["site"] = RNG.choice(["north", "south", "west"], N_ROWS)
X["lab"] = np.where(RNG.random(N_ROWS) < 0.3, np.nan, RNG.normal(size=N_ROWS))
X["constant"] = 1.0
COVARIATES = Covariates(X)
ARM, NOISE = np.arange(N_ROWS) % 2, RNG.normal(size=N_ROWS)


def make_nuisance(effects, arm=ARM, **options):
    """The last arm has the effects, and the outcome model predicts 0."""
    outcome = np.asarray(effects) * ((arm == arm.max()) - 0.5) + NOISE
    data = TreatmentData.from_target(
        make_target(outcome, arm, propensity="randomized", **options)
    )
    return NuisanceEstimates(data, np.zeros((N_ROWS, len(data.arms))))


def make_modifier_table(nuisance, covariates=COVARIATES):
    p_values = compute_modifier_p_values(covariates, nuisance, N_DRAWS, 0)
    return tabulate_modifiers(covariates, nuisance, 0, p_values)


@pytest.mark.parametrize(
    ("effects", "is_varying"),
    [
        (1.0, False),
        (1.2 * (X["a"] > 0.8), True),
        (0.6 * X["a"] * X["b"], True),
        (0.4 * X["c"] ** 2, True),
        (0.3 * (X["a"] + X["b"] - X["c"]), True),
        (1.2 * (X["site"] == "west"), True),
    ],
)
def test_compute_score_p_value_rejects_only_varying_effects(effects, is_varying):
    p_value = compute_score_p_value(COVARIATES, make_nuisance(effects), N_DRAWS, 0)
    assert (p_value <= 0.05) == is_varying


def test_compute_score_p_value_is_one_without_varying_covariate():
    covariates = Covariates(X[["constant"]])
    assert compute_score_p_value(covariates, make_nuisance(1.0), N_DRAWS, 0) == 1


def test_compute_score_p_value_counts_clusters_as_units():
    groups = np.arange(N_ROWS) // 50
    # Effects are random by cluster, and so is the covariate.
    effects, values = np.random.default_rng(1).normal(0, 2, (2, 12))[:, groups]
    p_values = [
        compute_score_p_value(Covariates(values[:, None]), nuisance, N_DRAWS, 0)
        for nuisance in (make_nuisance(effects), make_nuisance(effects, groups=groups))
    ]
    assert p_values[0] <= 0.01 < 0.05 < p_values[1]


def test_sign_flip_bootstrap_draws_only_enumerated_statistics():
    rng = np.random.default_rng(0)
    scores, term, weights = rng.normal(size=6), rng.normal(size=6), rng.uniform(1, 2, 6)
    data = make_nuisance(0.0).data.take(slice(6))
    bootstrap = SignFlipBootstrap(scores[:, None], weights, data, 999, 0)
    observed, *draws = bootstrap.compute_squared_statistics(term[:, None]).ravel()
    scores, term = (v - np.average(v, weights=weights) for v in (scores, term))
    products = weights * scores * term
    signs = np.array(list(itertools.product([1, -1], repeat=6)))[:32]
    ratios = 6 / (6 - 3) * np.square(signs @ products / products.sum())
    np.testing.assert_allclose(np.unique(draws) / observed, np.sort(ratios), rtol=1e-3)


@pytest.mark.parametrize(
    ("effects", "name", "direction", "subgroup"),
    [
        (-2.0 * (X["a"] > 0), "a", "decreasing", "a > "),
        (X["b"] ** 2, "b", "U-shaped", " < b <= "),
        (2.0 * (X["site"] == "north"), "site", "higher", "site = north"),
        (-2.0 * X["lab"].isna(), "lab", "lower", "lab is missing"),
    ],
)
def test_tabulate_modifiers_finds_only_true_modifier(
    effects, name, direction, subgroup
):
    table = make_modifier_table(make_nuisance(effects, lower_is_better=True))
    assert table.index[table["p_value"] <= 0.05].tolist() == [name] == [table.index[0]]
    assert table.loc[name, "direction"] == direction
    assert subgroup in table.loc[name, "subgroup"]
    assert table["p_value"].is_monotonic_increasing
    assert table.index[-1] == "constant"


def test_tabulate_modifiers_names_arm_and_covers_true_difference():
    nuisance = make_nuisance(2.0 * (X["site"] == "north"), np.arange(N_ROWS) % 3)
    row = make_modifier_table(nuisance).iloc[0]
    assert (row.name, row["arm"]) == ("site", 2)
    assert 0 < row["ci_low"] < 2 < row["ci_high"]
    assert row["effect_inside"] - row["effect_outside"] == row["estimate"]


def test_format_subgroup_rounds_cuts_and_selects_same_rows():
    frame = pd.DataFrame({"a": X["a"], "flag": np.arange(N_ROWS) % 2})
    covariates, labels = Covariates(frame), []
    for index, terms in covariates.iter_terms():
        for subgroup in terms.subgroups:
            labels.append(label := covariates.format_subgroup(index, subgroup))
            mask = frame.eval(label.replace(" = ", " == "))
            np.testing.assert_array_equal(mask, subgroup.mask)
    assert labels[-1] == "flag = 1"
    assert len(labels[0]) <= len("a > -0.1234")


def test_covariates_omit_categories_too_rare_to_disclose():
    sites = pd.DataFrame({"site": ["rare"] * 4 + ["north", "south"] * 10})
    ((index, terms),) = (covariates := Covariates(sites)).iter_terms()
    labels = {covariates.format_subgroup(index, each) for each in terms.subgroups}
    assert labels == {"site = north", "site = south"}


def make_predicted_effects(predictions, **options):
    nuisance = make_nuisance(X["a"], **options)
    folds = np.arange(N_ROWS) // (N_ROWS // 5)
    # An offset per fold must have no effect.
    predictions = np.asarray(predictions) + 3.0 * folds
    effects = PredictedEffects(nuisance, 1, 0, predictions[None], folds[None])
    return effects, pd.Series(nuisance.compute_effect_scores(0)[:, 1]), folds


def test_tabulate_calibration_matches_least_squares_within_folds():
    effects, scores, folds = make_predicted_effects(2 * X["a"])
    centered = 2 * (X["a"] - X["a"].groupby(folds).transform("mean"))
    expected, row = stats.linregress(centered, scores), effects.tabulate_calibration()
    assert row["estimate"].item() == pytest.approx(expected.slope)
    assert row["std_error"].item() == pytest.approx(expected.stderr, rel=0.2)


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_tabulate_gates_matches_quartiles_of_benefit_within_folds(lower_is_better):
    effects, scores, folds = make_predicted_effects(
        X["a"], lower_is_better=lower_is_better
    )
    ranks = X["a"].groupby(folds).rank(ascending=not lower_is_better, pct=True)
    expected = scores.groupby(np.ceil(4 * ranks)).mean()
    np.testing.assert_allclose(effects.tabulate_gates()["estimate"], expected)
    assert (effects.tabulate_rate()["ci_low"] > 0).all()


def test_predicted_effects_are_uninformative_if_constant():
    effects, scores, _ = make_predicted_effects(np.zeros(N_ROWS))
    assert effects.tabulate_calibration()["p_value"].item() == 1
    np.testing.assert_allclose(effects.tabulate_gates()["estimate"], scores.mean())
    np.testing.assert_allclose(effects.tabulate_rate()["estimate"], 0, atol=1e-12)


def test_compute_score_p_value_ignores_prognosis_from_held_out_means():
    events = np.random.default_rng(1).random((6, N_ROWS)) < np.where(ARM, 0.45, 0.05)
    received, p_values = np.eye(2)[ARM], []
    for outcome in events:
        y = make_target(outcome, ARM, propensity="randomized")
        sums = outcome @ received - outcome[:, None] * received
        means = sums / (N_ROWS / 2 - received)
        nuisance = NuisanceEstimates(TreatmentData.from_target(y), means)
        p_values.append(compute_score_p_value(COVARIATES, nuisance, N_DRAWS, 0))
    assert np.median(p_values) > 0.1
