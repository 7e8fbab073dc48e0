"""ColumnParser on categories whose numeric type changes after training."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from skitr.data.columns import ColumnParser


@pytest.mark.parametrize(
    "doses",
    [[Decimal("0.30"), Decimal("1.0")], np.float32([0.3, 1]), [3 * 0.1, 1.0]],
)
def test_column_parser_matches_categories_across_numeric_types(doses):
    tables = [pd.DataFrame({"dose": pd.Categorical(x)}) for x in (doses, [0.3, 1.0])]
    for training, new in tables, tables[::-1]:
        assert ColumnParser(training).parse_table(new).ravel().tolist() == [0, 1]
    unseen = pd.DataFrame({"dose": [0.31]})
    assert np.isnan(ColumnParser(tables[0]).parse_table(unseen)).all()
