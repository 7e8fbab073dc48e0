import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.collections import PathCollection
from matplotlib.contour import ContourSet
from matplotlib.path import Path
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr import QLearner, TableEncoder
from skitr.datasets import make_knee_trial, make_smart
from skitr.plotting import plot_decision_regions
from skitr.plotting.style import SeriesStyle
from tests.display_support import get_cached_comparison
from tests.plotting.support import assert_no_clipping_or_overlap, get_legend_labels


def get_region_arm(ax, x, y):
    """Return the arm of the only region at (x, y): coordinates or tick labels."""
    x, y = (
        {t.get_text(): t.get_position()[k] for t in axis.get_ticklabels()}.get(v, v)
        for k, (axis, v) in enumerate([(ax.xaxis, x), (ax.yaxis, y)])
    )
    fills = [c for c in ax.collections if isinstance(c, ContourSet) and c.filled]
    (fill,) = (
        c
        for c in fills
        if sum(Path(p).contains_point((x, y)) for p in c.get_paths()[1].to_polygons())
        % 2
    )
    names = get_legend_labels(ax)
    styles = [
        (SeriesStyle(k).tint, SeriesStyle(k).hatch or None) for k in range(len(names))
    ]
    return names[styles.index((fill.colors[1], fill.hatches[1]))]


def get_points_by_arm(ax):
    points = [c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)]
    return dict(zip(get_legend_labels(ax), points, strict=True))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_plot_decision_regions_matches_pipeline_predictions(library):
    trial = make_knee_trial()
    X = trial.X[["weight", "age", "sex", "education", "heart_attack", "walk_distance"]]
    convert = pl.from_pandas if library == "polars" else pd.DataFrame
    rule = make_pipeline(TableEncoder(), QLearner(Ridge())).fit(convert(X), trial.y)
    original = X.copy()
    ax = plot_decision_regions(
        rule, convert(X), ["weight", "education"], at={"age": 70.5}
    )
    fixed_values = {"age": 70.5, "sex": "female", "heart_attack": False}
    fixed_values["walk_distance"] = X["walk_distance"].quantile(0.5, "lower")
    predicted_arms = set()
    for weight in (72, 85, 115, 128):
        for level in ("school", "college", "graduate", None):
            row = X[:1].assign(weight=float(weight), **fixed_values)
            row.loc[:, "education"] = level
            predicted_arms.add(arm := rule.predict(convert(row))[0])
            assert get_region_arm(ax, weight, level or "missing") == arm
    assert len(predicted_arms) > 1
    for arm, points in get_points_by_arm(ax).items():
        assert sorted(points[:, 0]) == sorted(
            X["weight"][rule.predict(convert(X)) == arm]
        )
    pd.testing.assert_frame_equal(X, original)


def test_plot_decision_regions_adds_cells_for_missing_numbers_and_dates():
    X = pd.DataFrame(
        {"$d^$": pd.date_range("2020", periods=400), "_n": np.arange(400) % 30}
    )
    X = X.astype({"_n": "Int64"}).mask(np.arange(800).reshape(-1, 2) % 41 == 0)
    X.index = ["same"] * 400

    def recommend_arms(X):
        late = np.where(X["$d^$"] > "2020-07-01", "_late", "$early^$")
        return np.where(X["_n"].isna(), "ask", np.where(X["$d^$"].isna(), "wait", late))

    ax = plot_decision_regions(recommend_arms, X, ["$d^$", "_n"])
    assert get_region_arm(ax, "2020-04-01", 9) == "$early^$"
    assert get_region_arm(ax, "2020-10-01", 9) == "_late"
    assert get_region_arm(ax, "2020-04-01", "missing") == "ask"
    assert get_region_arm(ax, "missing", 9) == "wait"
    assert sum(map(len, get_points_by_arm(ax).values())) == 400
    assert_no_clipping_or_overlap(ax)


def test_plot_decision_regions_draws_no_intermediate_arm_at_boundaries():
    X = np.random.default_rng(0).uniform(0, 12, (2500, 3))
    ax = plot_decision_regions(lambda X: (X[:, 2].astype(int) * 5) % 12, X, [2, 0])
    assert [get_region_arm(ax, k + 0.5, 6) for k in range(12)] == [
        f"arm {5 * k % 12}" for k in range(12)
    ]
    assert {get_region_arm(ax, x, 6) for x in np.linspace(0.9, 1.1, 40)} == {
        "arm 0",
        "arm 5",
    }
    assert "2,000 of 2,500" in ax.get_title("left").replace("\n", " ")


def test_plot_decision_regions_accepts_stage_and_point_labels():
    X, rule = make_smart(400).X, get_cached_comparison("stages").best_rule
    ax = plot_decision_regions(
        rule, X, ["adherence", "responded"], stage=2, points=X["second_arm"]
    )
    assert get_region_arm(ax, 0, "True") == "continue"
    counts = {arm: len(points) for arm, points in get_points_by_arm(ax).items()}
    assert counts == X["second_arm"].value_counts().to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "ab"}, "two different columns"),
        ({"features": ["age", "age"]}, "two different columns"),
        ({"features": ["age", "mass"]}, "no column 'mass'"),
        ({"at": {"age": 3}}, "Remove it from at"),
        ({"at": {"sex": "Male"}}, "contains .*'male'"),
        ({"points": ["a"]}, "one arm for each"),
        ({"points": np.arange(343.0)}, "not scores"),
    ],
)
def test_plot_decision_regions_rejects_invalid_arguments(options, message):
    options = {"features": ["age", "bmi"]} | options
    with pytest.raises(ValueError, match=message):
        plot_decision_regions(lambda X: ["a"] * len(X), make_knee_trial().X, **options)
