from dataclasses import replace

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from tests.display_support import get_cached_comparison
from tests.plotting.support import (
    assert_no_clipping_or_overlap,
    get_intervals,
    get_legend_labels,
    get_row_labels,
)


@pytest.mark.parametrize("kind", ["readable", "stages", "both"])
def test_plot_comparison_draws_intervals_and_best_arm_line(kind):
    result = get_cached_comparison(kind)
    ax, table = result.plot(), result.table
    assert ["".join(n.split()) for n in get_row_labels(ax)] == [
        "".join(n.split()) for n in table.index
    ]
    assert_allclose(get_intervals(ax), table[["value", "ci_low", "ci_high"]])
    (reference,) = (line for line in ax.lines if line.get_linestyle() == "--")
    assert reference.get_xdata()[0] == table["value"][f"always {result.best_arm}"]
    direction = "higher" if kind == "stages" else "lower"
    assert f"{result.outcome_name} ({direction} is better)" in ax.get_xlabel()
    assert ("jackknife value" in get_legend_labels(ax)) == (kind == "both")
    assert_no_clipping_or_overlap(ax)


def test_plot_comparison_omits_p_value_for_jackknife_only():
    result = get_cached_comparison("jackknife")
    ax, table = result.plot(), result.table
    assert_allclose(get_intervals(ax)[:, 0], table["jackknife_value"])
    assert "not run" in ax.get_title("left")
    assert "simultaneous" not in ax.get_xlabel()
    assert_no_clipping_or_overlap(ax)


def test_plot_comparison_panels_share_rows_and_show_holm_p_values():
    result = get_cached_comparison("outcomes")
    results = [
        replace(r, p_value=p)
        for r, p in zip(result.by_outcome.values(), [0.03, 0.5], strict=True)
    ]
    panels = replace(result, by_outcome={r.outcome_name: r for r in results}).plot()
    assert "p = 0.060" in panels[0].get_title("left")
    for panel, panel_result in zip(panels, results, strict=True):
        rows = panel_result.table.loc[
            get_row_labels(panels[0]), ["value", "ci_low", "ci_high"]
        ]
        assert_allclose(get_intervals(panel), rows)
    assert_no_clipping_or_overlap(panels[0])
    with pytest.raises(ValueError, match=r"plt.subplots\(1, 2\)"):
        result.plot(ax=plt.gca())


def test_plot_comparison_long_labels_do_not_overlap():
    result = get_cached_comparison("readable")
    table = result.table.iloc[[0] * 24 + [1, 2]]
    table.index = [f"{k} " + "a long name " * (k % 9) for k in range(26)]
    assert_no_clipping_or_overlap(replace(result, table=table).plot())
