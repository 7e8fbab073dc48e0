from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import (
    PredefinedSplit,
)

from skitr import (
    SuperLearner,
    cross_validate_super_learner,
)
from tests.regressors.super_learner.support import MEMBERS, WEIGHTS, X, y


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_cross_validate_super_learner_matches_explicit_nested_cv(weights):
    fold = np.arange(80) % 4
    table = cross_validate_super_learner(
        SuperLearner(MEMBERS), X, y, cv=PredefinedSplit(fold), sample_weight=weights
    )
    predicted = np.empty((80, 2))
    for k, (column, method) in product(range(4), enumerate(["convex", "discrete"])):
        train = fold != k
        inner = SuperLearner(MEMBERS, method=method, cv=PredefinedSplit(fold[train]))
        inner.fit(X[train], y[train], None if weights is None else weights[train])
        predicted[~train, column] = inner.predict(X[~train])
    members = (
        SuperLearner(MEMBERS, cv=PredefinedSplit(fold)).fit(X, y, weights).cv_risk_
    )
    risks = [
        *np.average((predicted - y[:, None]) ** 2, axis=0, weights=weights),
        *members,
    ]
    assert table.index.tolist() == [
        "super learner",
        "discrete",
        "mean",
        "ridge",
        "tree",
    ]
    assert_allclose(table["risk"], risks)
    assert_allclose(table["excess_risk"], np.array(risks) - risks[0], atol=1e-12)
