import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge

import skitr
from skitr import plotting
from tests.display_support import make_trial_with_special_characters
from tests.plotting.support import (
    assert_no_clipping_or_overlap,
    get_intervals,
    get_row_labels,
)


def test_plot_super_learner_draws_risks_weights_and_failed_members():
    X, frame, _ = make_trial_with_special_characters()
    members = [("$a^$", Ridge()), ("mean", DummyRegressor()), ("invalid", Ridge(-1))]
    with pytest.warns(FitFailedWarning):
        model = skitr.SuperLearner(members, cv=3).fit(
            X[["dose"]], X["dose"] + frame["noise"]
        )
    risks, weights = plotting.plot_super_learner(model)
    assert get_row_labels(risks) == ["$a^$", "mean", "invalid (failed)"]
    risk, error = model.risk_table_[["risk", "std_error"]].to_numpy()[:2].T
    margin = norm.ppf(0.975) * error
    assert_allclose(get_intervals(risks).T, [risk, risk - margin, risk + margin])
    assert_allclose([bar.get_width() for bar in weights.patches], model.weights_)
    assert_no_clipping_or_overlap(risks)
    model.set_params(invalid="drop")
    table = skitr.cross_validate_super_learner(model, X[["dose"]], frame["noise"], cv=3)
    ax = plotting.plot_super_learner(table)
    assert_allclose(get_intervals(ax)[:, 0], table["risk"][get_row_labels(ax)])
