"""The row order check passes a pairing of X and y that the user intends."""

import pytest
from sklearn.model_selection import permutation_test_score

from skitr import ArmKFold, FixedRule, make_target
from skitr.datasets import make_scenario

TRIAL = make_scenario("lines", 200)
RULE = FixedRule(TRIAL.y["treatment"][0])


def make_shuffled_trial():
    X = TRIAL.X.sample(frac=1, random_state=0)
    columns = X.assign(outcome=TRIAL.y["outcome"], arm=TRIAL.y["treatment"])
    return X, make_target(columns["outcome"], columns["arm"], propensity="randomized")


@pytest.mark.parametrize("cv", [ArmKFold(4), 4])
def test_permutation_test_score_accepts_unsorted_index(cv):
    X, y = make_shuffled_trial()
    scores = permutation_test_score(RULE, X, y, cv=cv, n_permutations=3)[1]
    assert (abs(scores) < 100).all()


def test_suggested_index_accepts_reset_X():
    X, y = make_shuffled_trial()
    X = X.reset_index(drop=True)
    with pytest.raises(ValueError, match=r"X.set_axis\(y\['row_label'\]\)"):
        RULE.fit(X, y)
    RULE.fit(X.set_axis(y["row_label"]), y)
