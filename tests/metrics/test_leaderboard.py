import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import studentized_range

from skitr import make_target
from skitr.metrics import evaluate_uplift, make_leaderboard

ROW_COUNT = 4000
RNG = np.random.default_rng(0)
ARM, EFFECT = np.arange(ROW_COUNT) % 2, RNG.normal(size=ROW_COUNT)
Y = make_target(ARM * EFFECT + RNG.normal(size=ROW_COUNT), ARM, propensity="randomized")
NOISE = RNG.normal(size=(5, ROW_COUNT))
BOUNDS = ["difference_ci_low", "difference_ci_high"]


def make_curve(scores, **options):
    return evaluate_uplift(Y, scores, reference=0, **options)


@pytest.mark.parametrize("metric", ["qini", "auuc", "uplift_at_k"])
def test_make_leaderboard_of_two_curves_matches_paired_comparison(metric):
    curves = {"noisy": make_curve(EFFECT + NOISE[0]), "oracle": make_curve(EFFECT)}
    table = make_leaderboard(curves, metric)
    assert table.index.tolist() == ["oracle", "noisy"]
    assert_allclose(table.iloc[1, :5], curves["noisy"].metrics.loc[metric])
    assert not table.loc["oracle", ["difference", *BOUNDS]].any()
    expected = curves["noisy"].compare(curves["oracle"]).loc[metric]
    assert_allclose(
        table.loc["noisy", ["difference", *BOUNDS]],
        expected[["estimate", "ci_low", "ci_high"]],
        atol=0.1 * expected["std_error"],
    )


def test_make_leaderboard_of_independent_rankings_has_tukey_critical_value():
    curves = dict(enumerate(map(make_curve, NOISE)))
    table = make_leaderboard(curves)
    best, worst = (curves[name] for name in table.index[[0, -1]])
    margin = np.ptp(table[BOUNDS].to_numpy()[-1]) / 2
    expected = studentized_range.ppf(0.95, 5, np.inf) / np.sqrt(2)
    std_error = worst.compare(best).loc["qini", "std_error"]
    assert margin / std_error == pytest.approx(expected, rel=0.03)


def test_make_leaderboard_handles_equal_and_unbounded_estimates():
    curves = {"treated": ARM + 0.01 * NOISE[0], "first": EFFECT, "second": EFFECT}
    curves = {name: make_curve(scores) for name, scores in curves.items()}
    table = make_leaderboard(curves, "uplift_at_k")
    assert table.index.tolist() == ["first", "second", "treated"]
    assert_allclose(table[BOUNDS], [[0, 0], [0, 0], [-np.inf, np.inf]])
    assert len(make_leaderboard({"only": curves["first"]})) == 1


@pytest.mark.parametrize(
    ("options", "message"), [({"k": 0.1}, "be paired"), ({"level": 0.9}, "same level")]
)
def test_make_leaderboard_rejects_unpaired_curves(options, message):
    with pytest.raises(ValueError, match=message):
        make_leaderboard({"a": make_curve(EFFECT), "b": make_curve(EFFECT, **options)})


@pytest.mark.parametrize("curves", [{}, {"scores": EFFECT}, [EFFECT]])
def test_make_leaderboard_rejects_other_types(curves):
    with pytest.raises(TypeError, match="results of evaluate_uplift"):
        make_leaderboard(curves)
