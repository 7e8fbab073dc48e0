from dataclasses import replace

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import skitr
from skitr import datasets, plotting
from tests.display_support import (
    LINEAR,
    OUTCOME,
    make_randomized_target,
    make_trial_with_special_characters,
)
from tests.plotting.support import (
    assert_no_clipping_or_overlap,
    get_legend_labels,
)


def assert_band_limits(area, low, high):
    vertices = pd.DataFrame(area.get_paths()[0].vertices).groupby(0)[1]
    assert_allclose([vertices.min(), vertices.max()], [low, high])


def test_plot_learning_curve_draws_band_and_labels_outcome_direction():
    X, frame, arm = make_trial_with_special_characters()
    y = make_randomized_target(frame[OUTCOME], arm)
    curve = skitr.estimate_learning_curve(
        LINEAR, X, y, train_sizes=[60, 200], n_repeats=2
    )
    ax = plotting.plot_learning_curve({"_linear": curve})
    assert_allclose(ax.lines[0].get_xydata(), curve.table["estimate"].reset_index())
    assert_band_limits(ax.collections[0], curve.table["ci_low"], curve.table["ci_high"])
    assert ax.get_ylabel().replace("\n", " ") == f"Mean {OUTCOME} (lower is better)"
    assert get_legend_labels(ax) == ["_linear"]
    assert_no_clipping_or_overlap(ax)
    with pytest.raises(ValueError, match="separate ax"):
        plotting.plot_learning_curve(
            {"a": curve, "b": replace(curve, outcome_name="b")}
        )


def test_plot_gain_curve_draws_band_and_baseline():
    campaign = datasets.make_campaign(500)
    curve = skitr.evaluate_gain(lambda X: campaign.arm_means, campaign.X, campaign.y)
    ax, table = plotting.plot_gain_curve(curve), curve.table
    for line, column in zip(ax.lines, ["gain", "baseline"], strict=True):
        assert_allclose(line.get_xydata(), table[column].reset_index())
    assert_band_limits(ax.collections[0], table["band_low"], table["band_high"])
    assert "revenue" in ax.get_ylabel()
