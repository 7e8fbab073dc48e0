"""The forecast and refusal of long searches."""

import numpy as np
import pytest

from skitr import PolicyTree, QLearner, make_target
from tests.support import FailingRegressor


def test_fit_and_fit_rewards_refuse_search_of_hours():
    rng = np.random.default_rng(0)
    X, rewards = rng.random((20_000, 200)), rng.random((20_000, 10))
    y = make_target(rewards[:, 0], np.arange(20_000) % 10, propensity="randomized")
    with pytest.raises(ValueError, match="minutes on one core, past the limit"):
        PolicyTree().fit_rewards(X, rewards)
    with pytest.raises(ValueError, match="minutes on one core, past the limit"):
        PolicyTree(QLearner(FailingRegressor())).fit(X, y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_fit_rewards_forecasts_only_long_search():
    rng = np.random.default_rng(0)
    X, rewards = rng.random((5_000, 100)), rng.random((5_000, 10))
    with pytest.raises(UserWarning, match=r"will take about \d+ minutes"):
        PolicyTree().fit_rewards(X, rewards)
    assert len(PolicyTree(max_depth=1).fit_rewards(X, rewards).clauses_) == 2
