from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import skitr
from skitr import CompositeOutcome, datasets, plotting
from tests.plotting.support import get_intervals, get_row_labels


def test_composite_plots_draw_weights_r2_and_importance():
    data, composite = datasets.make_six_outcomes(200), CompositeOutcome(Ridge(), cv=3)
    X, Y = data.X, data.Y * [1, 1, 1, 1, 10, 100]
    ax = plotting.plot_composite_weights(composite.fit(X, Y))
    assert get_row_labels(ax) == list(Y)
    assert_allclose(
        [p.get_width() for p in ax.patches], composite.standardized_weights_
    )

    r2 = skitr.cross_validate_composite(composite, X, Y, cv=3)
    points = plotting.plot_composite_weights(r2).lines[0].get_xydata()
    assert_allclose(points[points[:, 1].round() == 4, 0], r2.fold_weights.iloc[:, 4])
    ax = plotting.plot_composite_r2(r2)
    assert get_row_labels(ax) == list(r2.table.index)
    assert_allclose(get_intervals(ax), r2.table[["r2", "ci_low", "ci_high"]])

    table = skitr.variable_importance(composite, X, Y, cv=3)
    ax = plotting.plot_importance(table[::-1], max_features=4)
    assert get_row_labels(ax) == list(table.index[:4])
    assert_allclose(get_intervals(ax), table[["importance", "ci_low", "ci_high"]][:4])
    assert "4 largest of 6" in ax.get_xlabel()
