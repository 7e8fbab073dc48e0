import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.preprocessing import OneHotEncoder

from skitr.preprocessing.one_hot import MAX_CATEGORIES, CategoryIndicators


@pytest.mark.parametrize("n_levels", [3, 98, 99, 100, 130])
@pytest.mark.parametrize("n_missing", [0, 1, 30])
def test_encode_codes_matches_scikit_learn(n_levels, n_missing):
    repeats = np.random.default_rng(0).integers(1, 4, n_levels)
    codes = np.append(np.arange(n_levels).repeat(repeats), [np.nan] * n_missing)
    new_codes = np.append(np.arange(n_levels), np.nan)
    reference = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_CATEGORIES)
    expected = reference.fit(codes[:, None]).transform(new_codes[:, None]).toarray()
    indicators = CategoryIndicators(codes, n_levels).encode_codes(new_codes)
    assert_array_equal(indicators, expected)
