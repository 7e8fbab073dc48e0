import numpy as np

from skitr.rules.residual_weighted.one_vs_one import count_votes


def test_count_votes_selects_majority_and_breaks_ties_by_margin():
    small_margin_majority, cycle = [-0.01, -0.01, 50], [0.2, -0.3, 0.9]
    assert count_votes(np.array([small_margin_majority, cycle]), 3).argmax(
        axis=1
    ).tolist() == [0, 2]
