"""The forest plot."""

import numpy as np
import pandas as pd
import pytest

from skitr.plotting import plot_forest
from tests.plotting.support import (
    assert_no_clipping_or_overlap,
    get_intervals,
    get_legend_labels,
    get_row_labels,
)

COLUMNS = ["estimate", "ci_low", "ci_high"]


def get_cells(ax):
    return [text.get_text() for text in ax.texts]


def test_plot_forest_draws_a_table_indexed_by_arm():
    values = [[1.0, -0.5, 2.5], [2.5, 1.0, 4.0]]
    table = pd.DataFrame(values, pd.Index([1, "$5 or $x^"], name="arm"), COLUMNS)
    ax = plot_forest(table)
    assert get_row_labels(ax) == ["arm 1", "$5 or $x^"]
    np.testing.assert_array_equal(get_intervals(ax), values)
    assert get_cells(ax)[1:] == ["1.0 (-0.5 to 2.5)", "2.5 (1.0 to 4.0)"]
    assert_no_clipping_or_overlap(ax, ax.texts)


def test_plot_forest_draws_headings_counts_and_unbounded_subgroups():
    levels = [["sex"], ["F", "M"], ["a", "b"]]
    index = pd.MultiIndex.from_product(levels, names=["variable", "subgroup", "arm"])
    values = [[1, 0, 2], [2, 1, 3], [3, -np.inf, np.inf], [np.nan] * 3]
    table = pd.DataFrame(values, index, COLUMNS).assign(
        n_arm=[20, 21, 1, 0],
        events_arm=[4, 5, 1, 0],
        interaction_p_value=[0.25, 0.5] * 2,
        joint_interaction_p_value=0.75,
    )
    ax = plot_forest(table)
    assert get_row_labels(ax) == ["sex", "F", "", "M", ""]
    assert get_legend_labels(ax) == ["a", "b"]
    cells = get_cells(ax)
    assert cells[:5] == ["Arm\nevents/n", "4/20", "5/21", "1/1", "0/0"]
    assert cells[-4:-2] == ["3.0 (unbounded)", "not estimable"]
    assert cells[-2:] == ["Interaction\n(all arms)", "p = 0.750"]
    assert ax.texts[-1].xy == (1, 0)
    assert get_cells(plot_forest(table.query("arm == 'b'")))[-1] == "p = 0.500"
    dotted = [line for line in ax.lines if line.get_linestyle() == ":"]
    assert [line.get_ydata()[0] for line in dotted] == [3]
    assert_no_clipping_or_overlap(ax, ax.texts)


def test_plot_forest_rejects_invalid_tables():
    with pytest.raises(TypeError, match="DataFrame with the columns"):
        plot_forest(pd.DataFrame({"estimate": [1.0]}))
    with pytest.raises(ValueError, match="1 to 200 rows; got 201"):
        plot_forest(pd.DataFrame(np.zeros((201, 3)), columns=COLUMNS))


def test_plot_forest_truncates_an_outlying_interval():
    values = [[1, 0, 2], [2, 1, 3], [1, -100, 2]]
    ax = plot_forest(pd.DataFrame(values, columns=COLUMNS))
    assert ax.get_xlim() == pytest.approx((-0.3, 3.3))
    arrows = {line.get_marker(): list(line.get_ydata()) for line in ax.lines}
    assert (arrows["<"], arrows[">"]) == ([2], [])
