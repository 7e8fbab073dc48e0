from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skitr import SurvivalOutcome, make_target
from skitr.metrics import auuc_score, qini_score, uplift_at_k

ORACLES = Path(__file__).parent / "oracles"
TRIAL = pd.read_csv(ORACLES / "uplift_data.csv")
PEERS = pd.read_csv(ORACLES / "uplift_peers.csv", index_col="scores")
METRICS = [qini_score, auuc_score, uplift_at_k]


def make_trial_target(outcome=TRIAL["outcome"], **options):
    return make_target(outcome, TRIAL["arm"], propensity="randomized", **options)


def compute_metrics(y, scores, reference=0, **options):
    return np.array([f(y, scores, reference=reference, **options) for f in METRICS])


@pytest.mark.parametrize("name", PEERS.index)
def test_normalized_scores_equal_scikit_uplift(name):
    arguments = {"reference": 0, "normalization": "scikit-uplift"}
    reversed_target = make_trial_target(1 - TRIAL["outcome"], lower_is_better=True)
    for y in [make_trial_target(), reversed_target]:
        actual = [f(y, TRIAL[name], **arguments) for f in (qini_score, auuc_score)]
        expected = PEERS.loc[name, ["qini_auc_score", "uplift_auc_score"]]
        assert actual == pytest.approx(expected.tolist(), abs=1e-12)


def test_uplift_at_k_equals_scikit_uplift():
    for k in [0.3, 180]:
        actual = uplift_at_k(make_trial_target(), TRIAL["distinct"], reference=0, k=k)
        assert actual == pytest.approx(PEERS.loc["distinct", "uplift_at_k"], abs=1e-12)


@pytest.mark.parametrize(("name", "tolerance"), [("paired", 1e-12), ("distinct", 0.02)])
def test_default_scores_equal_peers_after_documented_scaling(name, tolerance):
    y, peers, row_count = make_trial_target(), PEERS.loc[name], len(TRIAL)
    qini, auuc, _ = compute_metrics(y, TRIAL[name])
    expected = peers["qini_area"] / (row_count * TRIAL["arm"].sum())
    assert auuc == pytest.approx(expected, rel=tolerance)
    effect = uplift_at_k(y, TRIAL[name], reference=0, k=1)
    expected = peers[["causalml_qini", "causalml_auuc"]].tolist()
    assert [qini / effect, auuc / effect] == pytest.approx(expected, rel=0.03)


def test_areas_average_over_orders_of_tied_scores():
    y = make_target([3, 0, 5, 1, 4], [0, 1, 1, 0, 1], propensity="randomized")
    scores = np.array([1.0, 1, 0, 1, 0])
    orders = [scores + np.divide(order, 10) for order in permutations(range(5))]
    for metric in (qini_score, auuc_score):
        expected = np.mean([metric(y, each, reference=0) for each in orders])
        assert metric(y, scores, reference=0) == pytest.approx(expected)


def test_metrics_are_invariant_to_row_order_and_monotone_transforms():
    y, scores = make_trial_target(), TRIAL["tied"].to_numpy()
    expected = compute_metrics(y, scores)
    order = np.random.default_rng(0).permutation(len(y))
    assert compute_metrics(y[order], np.exp(scores[order])) == pytest.approx(expected)
    shifted = make_trial_target(100 - TRIAL["outcome"], lower_is_better=True)
    assert compute_metrics(shifted, scores) == pytest.approx(expected)


def test_metrics_accept_lists_series_and_tables():
    y, scores = make_trial_target(), TRIAL["distinct"]
    expected = compute_metrics(y, scores.tolist())
    columns = {"1": scores + 5, "0": np.full(len(y), 5)}
    inputs = [pl.Series(scores), pd.DataFrame(columns), pl.DataFrame(columns)]
    for each in [*inputs, np.column_stack([-scores, scores])]:
        assert compute_metrics(y, each) == pytest.approx(expected)


def test_metrics_with_integer_weights_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 4, len(TRIAL))
    repeated = TRIAL.loc[TRIAL.index.repeat(counts)].reset_index()
    y = make_target(repeated["outcome"], repeated["arm"], propensity="randomized")
    scores = TRIAL["distinct"].where(counts > 0)
    actual = compute_metrics(make_trial_target(sample_weight=counts), scores)
    assert actual == pytest.approx(compute_metrics(y, repeated["distinct"]))


def test_metrics_subtract_min_benefit():
    gross = compute_metrics(make_trial_target(), TRIAL["tied"])
    net = compute_metrics(make_trial_target(min_benefit={1: 0.1}), TRIAL["tied"])
    assert gross - net == pytest.approx([0, 0.05, 0.1])


def test_metrics_recover_truth_with_three_arms_and_confounding():
    rng = np.random.default_rng(0)
    x = rng.random(20_000)
    control_share = 0.7 - 0.5 * x
    arm = (rng.random(len(x)) > control_share) * rng.integers(1, 3, len(x))
    effects = np.column_stack([0 * x, 2 * x, 2 - 2 * x])
    outcome = 2 * x + effects[np.arange(len(x)), arm]
    propensity = np.column_stack([control_share, *[(1 - control_share) / 2] * 2])
    y = make_target(outcome, arm, propensity=propensity)
    # The best arm's effect is uniform on [1, 2], and each arm's mean effect is 1.
    assert compute_metrics(y, effects) == pytest.approx([1 / 3, 5 / 6, 1.85], abs=0.04)
    assert qini_score(y, np.ones_like(effects), reference=0) == 0


def test_uplift_at_k_corrects_for_missing_outcomes_given_covariates():
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(1000, 2)), np.arange(1000) % 2
    outcome = arm + 2 * X[:, 1] + 0.1 * rng.normal(size=1000)
    is_missing = (arm == 1) & (rng.random(1000) < 0.6 / (1 + np.exp(-3 * X[:, 1])))
    partial_outcome = np.where(is_missing, np.nan, outcome)
    y = make_target(partial_outcome, arm, propensity="randomized", missing="at_random")
    complete = make_target(outcome, arm, propensity="randomized")
    metric = partial(uplift_at_k, scores=X[:, 0], reference=0, k=0.5)
    assert metric(y, X=X) == pytest.approx(metric(complete), abs=0.05)
    with pytest.raises(ValueError, match="Pass them as X="):
        metric(y)


def test_metrics_need_no_covariates_with_kaplan_meier_models():
    models = {"censoring_model": "kaplan_meier", "event_model": "kaplan_meier"}
    time = 1 + TRIAL["outcome"] + TRIAL["paired"] % 3
    y = make_trial_target(SurvivalOutcome(time, time < 4, horizon=3, **models))
    expected = compute_metrics(make_trial_target(time.clip(upper=3)), TRIAL["tied"])
    assert compute_metrics(y, TRIAL["tied"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (TRIAL["tied"][1:], {}, "scores has 599 rows but y has 600"),
        (TRIAL["tied"].replace(0, np.nan), {}, "scores is missing in 70 rows"),
        (TRIAL["tied"][::-1], {}, "disagree on the index label"),
        (np.ones((600, 3)), {}, "a column per arm"),
        (TRIAL["tied"], {"reference": "none"}, "reference must be one of"),
        (TRIAL["tied"], {"k": 0}, "k must be a fraction"),
        (TRIAL["tied"], {"k": 30.0}, "k must be a fraction"),
    ],
)
def test_uplift_at_k_rejects_invalid_input(scores, options, message):
    with pytest.raises(ValueError, match=message):
        uplift_at_k(make_trial_target(), scores, **{"reference": 0, **options})


def test_scikit_uplift_normalization_rejects_continuous_outcome():
    y = make_trial_target(TRIAL["paired"])
    with pytest.raises(ValueError, match="a fully observed outcome of 0 or 1"):
        qini_score(y, TRIAL["tied"], reference=0, normalization="scikit-uplift")
