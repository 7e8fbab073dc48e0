import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import ArmKFold, FixedRule, QLearner, make_target
from skitr.plotting import plot_effect_by_covariate, plot_sorted_effects
from tests.plotting.support import assert_no_clipping_or_overlap

RNG = np.random.default_rng(0)
X = RNG.normal(size=(501, 2))
ARM = np.array(["$a^$", "b", "c"])[np.arange(501) % 3]
EFFECT = 2 * X[:, 0] - X[:, 1]
Y = make_target(
    (ARM == "b") * EFFECT + X[:, 1], ARM, propensity="randomized", lower_is_better=True
)


def get_bars(ax):
    (bars,) = (c for c in ax.collections if isinstance(c, LineCollection))
    return np.array(bars.get_segments())[:, :, 1]


def test_effect_plots_recover_true_effect_through_search_and_pipeline():
    pipeline = make_pipeline(StandardScaler(), QLearner(LinearRegression()))
    grid = {"standardscaler__with_mean": [True]}
    search = GridSearchCV(pipeline, grid, cv=ArmKFold(2)).fit(X, Y)
    first, second = plot_sorted_effects(search, X[:50], reference="$a^$")
    assert_allclose(first.lines[0].get_ydata(), np.sort(EFFECT[:50]))
    assert_allclose(second.lines[0].get_ydata(), 0, atol=1e-9)
    assert first.get_title("left") == "b against $a^$"
    assert "lower is better" in first.get_ylabel()
    assert "no intervals" in first.get_xlabel()
    assert_no_clipping_or_overlap(first)

    ax = plot_effect_by_covariate(search, X, 0, reference="c", arms=["b"], at={1: 3})
    x, curve = ax.lines[0].get_xydata().T
    assert_allclose(curve, 2 * x - 3)
    assert_allclose(x[[0, -1]], [X[:, 0].min(), X[:, 0].max()])
    points = np.array(ax.collections[0].get_offsets())
    expected = np.column_stack([X[:, 0], EFFECT])
    assert_allclose(points[points[:, 0].argsort()], expected[X[:, 0].argsort()])


def test_plot_sorted_effects_keeps_each_interval_with_its_subject():
    y = make_target(Y["outcome"] + RNG.normal(size=501), ARM, propensity="randomized")
    rule = QLearner("linear").fit(X, y)
    ax = plot_sorted_effects(rule, X, reference="c", arms="b", level=0.8)
    effects, drawn = (
        rule.predict_effects(X, reference="c")[:, 1],
        ax.lines[0].get_ydata(),
    )
    assert_allclose(drawn[[0, -1]], [effects.min(), effects.max()])
    rows = np.abs(effects - drawn[:, None]).argmin(axis=1)
    bounds = np.array(rule.predict_effect_interval(X, reference="c", level=0.8))
    assert_allclose(get_bars(ax), bounds[:, rows, 1].T)
    assert "400 evenly spaced ranks of 501" in " ".join(ax.get_xlabel().split())


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_plot_effect_by_covariate_draws_categories_and_missing_values(make_frame):
    site = [["$u^$", "v", None][k] for k in np.arange(501) // 167]
    dose = np.where(np.arange(501) % 7, X[:, 0], np.nan)
    frame = make_frame({"site": site, "dose": dose})
    outcome = (ARM == "b") * np.repeat([4, -4, 1], 167) + X[:, 1] / 10
    rule = QLearner("linear").fit(
        frame, make_target(outcome, ARM, propensity="randomized")
    )
    ax = plot_effect_by_covariate(rule, frame, "site", reference="c", arms=["b"])
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert labels == ["$u^$", "v", "missing"]
    assert_allclose(ax.lines[1].get_xydata(), [[0, 4], [1, -4], [2, 1]], atol=0.1)
    low, high = get_bars(ax).T
    assert ((low < ax.lines[1].get_ydata()) & (ax.lines[1].get_ydata() < high)).all()
    assert_no_clipping_or_overlap(ax)

    ax = plot_effect_by_covariate(rule, frame, "dose", reference="c", arms=["b"])
    (band,) = (c for c in ax.collections if isinstance(c, PolyCollection))
    assert band.get_paths()[0].vertices[:, 0].max() == np.nanmax(dose)
    assert len(get_bars(ax)) == 1


@pytest.mark.parametrize(
    ("rule", "feature", "options", "error", "message"),
    [
        (FixedRule(), 0, {}, TypeError, "does not model the effects"),
        (QLearner("linear"), 0, {"arms": ["c"]}, ValueError, "other than reference"),
        (QLearner("linear"), "age", {}, ValueError, "no column 'age'"),
        (QLearner("linear"), [0, 1], {}, TypeError, "one column of X"),
    ],
)
def test_plot_effect_by_covariate_rejects_invalid_input(
    rule, feature, options, error, message
):
    with pytest.raises(error, match=message):
        plot_effect_by_covariate(rule.fit(X, Y), X, feature, reference="c", **options)
