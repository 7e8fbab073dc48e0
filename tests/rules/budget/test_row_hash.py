import polars as pl
from numpy.testing import assert_array_equal

from skitr.rules.budget.row_hash import hash_rows
from tests.support import make_mixed_trial


def test_hash_rows_is_independent_of_dtype_and_backend():
    X = make_mixed_trial()[0]
    objects = X.astype(object).where(X.notna(), None)
    keys = hash_rows(X, 0)
    assert len(set(keys)) == len(X)
    for other in [objects, pl.DataFrame(objects.to_dict("list")), X.convert_dtypes()]:
        assert_array_equal(hash_rows(other, 0), keys)
    assert not (hash_rows(X, 1) == keys).any()
