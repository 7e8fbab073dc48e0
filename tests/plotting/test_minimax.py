import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skitr import CompositeOutcome, CompositeRule, plotting
from tests.display_support import LINEAR, make_randomized_target
from tests.plotting.support import assert_no_clipping_or_overlap, get_legend_labels


@pytest.mark.parametrize("n_active", [1, 2, 3, 4])
def test_plot_minimax_draws_objective_and_selected_weights(n_active):
    rng = np.random.default_rng(0)
    X, arm = rng.normal(size=(200, n_active)), rng.integers(2, size=200)
    names = ["$a^$", "_b", "c", "d"][:n_active]
    outcomes = pd.DataFrame(X * (2 * arm - 1)[:, None], columns=names).assign(
        constant=0
    )
    Y = make_randomized_target(outcomes + rng.normal(0, 0.3, outcomes.shape), arm)
    minimax = CompositeOutcome(criterion="minimax", q_learner=LINEAR)
    rule = CompositeRule(LINEAR, minimax).fit(X, Y)
    ax, results = plotting.plot_minimax(rule), rule.composite_.search_results_
    objective, selected = results["percentile"].min(axis=1), rule.standardized_weights_
    assert ax.get_title("left").endswith("no effect: constant")
    star = next(line for line in ax.lines if line.get_marker() == "*").get_xydata()[0]
    if n_active == 3:
        assert_allclose(ax.collections[0].get_array(), objective)
        assert_allclose(star, [selected[1] + selected[2] / 2, selected[2] * 0.75**0.5])
    else:
        assert get_legend_labels(ax)[:n_active] == names
        assert_allclose(star, [selected[0], objective.max()])
    if n_active == 2:
        ordered = results.sort_values(("weight", "$a^$"))
        assert_allclose(ax.lines[1].get_ydata(), ordered["percentile", "_b"])
    assert_no_clipping_or_overlap(ax, ax.texts)
