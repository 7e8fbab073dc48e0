import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

from skitr import QLearner, TreatmentData
from skitr.resampling.cross_fitting import ModelRole, cross_fit, map_folds
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import make_k_fold, make_leave_one_out
from skitr.utils.parallel import Workers
from tests.support import ARMS, FailingRegressor, make_numeric_trial

RIDGE = QLearner(Ridge())
X, y = make_numeric_trial(24)
DATA = TreatmentData.from_target(y)
SUBSET = np.array([17, 2, 9, 3])
SPLITS = {
    "k_fold": make_k_fold(DATA, 0, n_repeats=2),
    "blocks": make_k_fold(DATA, 0, n_folds=20),
    "leave_one_out": make_leave_one_out(DATA),
    "k_fold_subset": make_k_fold(DATA, 0, n_repeats=2, rows=SUBSET),
    "leave_one_out_subset": make_leave_one_out(DATA, SUBSET),
}


def get_training_mask(fold):
    """Return, for each test row, which rows of X are in the fold's training set."""
    return np.tile(X.index.isin(fold.cache.X.index), (len(fold.test), 1))


@pytest.mark.parametrize("name", SPLITS)
def test_cross_fit_matches_manual_loop(name):
    cv = SPLITS[name]
    predictions = cross_fit({"rule": RIDGE}, X, y, cv=cv).predictions["rule"]
    for folds, arm_indices in zip(cv.assignments, predictions, strict=True):
        expected = np.empty_like(y["treatment"])
        for test in folds == np.unique(folds)[:, None]:
            expected[test] = clone(RIDGE).fit(X[~test], y[~test]).predict(X[test])
        assert_array_equal(ARMS[arm_indices], expected[cv.rows])


@pytest.mark.parametrize("name", SPLITS)
def test_cross_fit_excludes_only_test_fold_from_training(name):
    cv = SPLITS[name]
    masks = cross_fit({"mask": get_training_mask}, X, y, cv=cv).predictions["mask"]
    assert not masks[:, np.arange(len(cv.rows)), cv.rows].any()
    assert_array_equal(
        masks, cv.assignments[:, cv.rows, None] != cv.assignments[:, None]
    )


def test_cross_fit_is_independent_of_n_jobs():
    estimators = {"rule": RIDGE, "mask": get_training_mask}
    serial, parallel = (
        cross_fit(estimators, X, y, cv=SPLITS["k_fold"], workers=Workers(n_jobs))
        for n_jobs in (1, 2)
    )
    for name in estimators:
        assert_array_equal(parallel.predictions[name], serial.predictions[name])


def test_cross_fit_releases_fits_after_each_fold():
    references = []

    def count_live_fits(fold):
        references.append(weakref.ref(fold.cache.fit(RIDGE)))
        return np.full(len(fold.test), sum(r() is not None for r in references))

    result = cross_fit({"count": count_live_fits}, X, y, cv=SPLITS["k_fold"])
    assert (result.predictions["count"] == 1).all()
    assert all(reference() is None for reference in references)


def test_cross_fit_reuses_fits_across_calls_with_parent_cache():
    fits, cache = [], FitCache(X, y)

    def record_fit(fold):
        fits.append(fold.cache.fit(RIDGE))
        return fold.test

    for _ in range(2):
        cross_fit({"rows": record_fit}, X, y, cv=SPLITS["k_fold"], cache=cache)
    assert len(set(fits)) == 10
    assert fits[:10] == fits[10:]


@pytest.mark.parametrize(
    ("key", "note"),
    [("broken", "the rule 'broken'"), (ModelRole("the model"), "the model")],
)
def test_cross_fit_names_failing_estimator_in_error_note(key, note):
    estimators = {"ridge": RIDGE, key: QLearner(FailingRegressor())}
    with pytest.raises(AssertionError, match=note):
        cross_fit(estimators, X, y, cv=SPLITS["k_fold"])


def test_map_folds_skips_folds_without_requested_rows():
    cv = SPLITS["leave_one_out_subset"]
    tests = map_folds(lambda split: split.test.tolist(), cv, Workers(), "")
    assert tests == [[2], [3], [9], [17]]
