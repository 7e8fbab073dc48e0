import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import LeaveOneGroupOut

from skitr import TreatmentData
from skitr.resampling.folds import Folds, make_k_fold, make_leave_one_out
from tests.support import make_numeric_trial


def make_data(n_rows, groups=None):
    return TreatmentData.from_target(make_numeric_trial(n_rows, groups=groups)[1])


@pytest.mark.parametrize("group_size", [None, 4])
def test_make_leave_one_out_matches_leave_one_group_out(group_size):
    # Above 256 units, the fold indices do not fit in one byte.
    units = np.arange(300) // (group_size or 1)
    cv = make_leave_one_out(make_data(300, units if group_size else None))
    expected = list(LeaveOneGroupOut().split(units, groups=units))
    assert len(cv.held_out) == len(expected)
    for index, (train, test) in enumerate(expected):
        split = cv.get_split(index)
        assert_array_equal(np.flatnonzero(split.train), train)
        assert_array_equal(split.test, test)


def test_make_k_fold_assignments_are_independent_of_requested_rows():
    data = make_data(30)
    subset = make_k_fold(data, 0, rows=np.array([4]))
    assert_array_equal(subset.assignments, make_k_fold(data, 0).assignments)
    assert len(subset.held_out) == 1


def test_make_k_fold_uses_one_fold_per_unit_with_few_units():
    cv = make_k_fold(make_data(30, np.arange(30) // 10), 0)
    assert np.bincount(cv.assignments[0]).tolist() == [10, 10, 10]


def test_get_split_holds_out_several_folds_and_predicts_requested_rows():
    cv = Folds(np.array([[0, 1, 2, 0, 1, 2]]), np.array([5, 1, 0]), [(0, (0, 2))])
    train, test = cv.get_split(0)
    assert np.flatnonzero(train).tolist() == [1, 4]
    assert test.tolist() == [5, 0]
    assert cv.get_test_mask(0).tolist() == [True, False, True]
