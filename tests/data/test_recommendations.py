"""The columns that a regime receives at each stage."""

import narwhals as nw
import pandas as pd
import polars as pl
import pytest

from skitr.data.multi_stage_data import MultiStageData
from skitr.data.recommendations import predict_stage_labels
from tests.stage_support import make_delayed_effect_study, make_study_target


class RecordingRegime:
    def predict(self, X, stage):
        self.X = X
        return "a"


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_predict_stage_labels_masks_later_columns(convert):
    study = make_delayed_effect_study()[::-1].astype({"second": "category"})
    design = MultiStageData.from_target(make_study_target(study)).design
    X, regime = convert(study), RecordingRegime()
    predict_stage_labels(regime, X, study[["x"]], design, 0)
    assert type(regime.X) is type(X)
    actual, original = nw.from_native(regime.X), nw.from_native(X)
    assert actual.columns == original.columns
    assert actual["second"].dtype == original["second"].dtype
    for name in actual.columns:
        assert not original[name].is_null().all()
        if name in ("x", "id"):
            assert actual[name].to_list() == study[name].tolist()
        else:
            assert actual[name].is_null().all()
