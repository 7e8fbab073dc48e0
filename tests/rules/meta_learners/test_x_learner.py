import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skitr import XLearner, make_target


def test_fit_error_names_the_propensity_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=80), "id": [f"row_{k}" for k in range(80)]})
    propensity = {1: rng.uniform(0.4, 0.6, 80)}
    y = make_target(rng.normal(size=80), np.arange(80) % 2, propensity=propensity)
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), Ridge())
    with pytest.raises(ValueError, match="model of the propensity"):
        XLearner(model, outcome_model=model).fit(X, y)
