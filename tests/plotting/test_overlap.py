import numpy as np
from numpy.testing import assert_allclose

import skitr
from skitr import datasets, plotting
from tests.plotting.support import get_row_labels


def test_plot_overlap_and_plot_balance_match_overlap_report():
    study = datasets.make_observational_study(400, confounding=1.5)
    report = skitr.check_overlap(study.X, study.frame["arm"], study.propensity)
    ax = plotting.plot_overlap(report)
    for row, arm in enumerate(get_row_labels(ax)):
        for side, received in enumerate([True, False]):
            heights, edges, _ = ax.patches[2 * row + side].get_data()
            propensity = study.propensity[arm][(study.frame["arm"] == arm) == received]
            proportions = (heights - row) / (heights - row).sum()
            assert_allclose(
                proportions * len(propensity),
                np.histogram(propensity, edges)[0],
                atol=1e-9,
            )
            assert (heights.mean() < row) == received
    ax = plotting.plot_balance(report)
    assert sorted(get_row_labels(ax)) == sorted(report.balance.index)
    for line, column in zip(ax.lines, ["before", "after"], strict=False):
        assert_allclose(line.get_xdata(), report.balance[column][get_row_labels(ax)])
