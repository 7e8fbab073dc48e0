"""Subclasses of LightGBM's estimators that accept any dataframe, and stop early.

LightGBM aborts the process on a polars categorical or text column, rejects column names
with JSON punctuation, and needs validation rows that a clone's caller cannot supply.
Importing this module loads LightGBM, so import it lazily.
"""

# The base classes are untyped, or typed with arguments that these do not name.
# mypy: disable-error-code="misc, override"
import re
from typing import Any

import lightgbm
import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_object_dtype

from skitr.utils.categories import check_text_is_categorical
from skitr.utils.components import iter_components
from skitr.utils.dataframes import is_frame, take_rows, to_pandas
from skitr.utils.types import BoolArray, Estimator

_INVALID_NAME_CHARACTERS = re.compile(r'[][{}":,\n\r]')
_EARLY_STOPPING_ALIASES = (
    "early_stopping_round",
    "early_stopping_rounds",
    "early_stopping",
    "n_iter_no_change",
)
_UNITS_PER_VALIDATION_UNIT = 5
_MIN_UNITS = 4


class _Adapter(lightgbm.LGBMModel):
    """The preparation of the data, which the regressor and the classifier share."""

    _categorical: frozenset[int] = frozenset()

    @property
    def uses_validation_split(self) -> bool:
        """Whether early stopping is enabled, so that `fit` needs any `groups`."""
        params = self.get_params()
        return any((params.get(name) or 0) > 0 for name in _EARLY_STOPPING_ALIASES)

    def _fit_table(
        self,
        fit: Any,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any,
        options: dict[str, Any],
    ) -> Any:
        X = _convert_table(X)
        self._categorical = _find_categorical_columns(X)
        X = self._cast_columns(X)
        if not self.uses_validation_split or {"eval_set", "eval_X"} & options.keys():
            return fit(X, y, weights, **options)
        y = np.asarray(y)
        is_validation = _select_validation_rows(y, groups, self.random_state)
        train, validation = (
            np.flatnonzero(~is_validation),
            np.flatnonzero(is_validation),
        )
        if weights is not None:
            weights = np.asarray(weights)
            options["eval_sample_weight"] = [weights[validation]]
            weights = weights[train]
        options |= {"eval_X": take_rows(X, validation), "eval_y": y[validation]}
        return fit(take_rows(X, train), y[train], weights, **options)

    def _cast_columns(self, X: Any) -> Any:
        """Give each column its training type, which a few new rows may not show."""
        if not isinstance(X, pd.DataFrame):
            return X
        dtypes = {}
        for index, (name, dtype) in enumerate(X.dtypes.items()):
            if index in self._categorical:
                dtypes[name] = "category"
            elif is_object_dtype(dtype):
                dtypes[name] = "Float64"
        return X.astype(dtypes) if dtypes else X


class LGBMRegressor(_Adapter, lightgbm.LGBMRegressor):
    """LightGBM's regressor, for any dataframe."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **options: Any,
    ) -> Any:
        """Fit on the converted table; early stopping validates on whole `groups`."""
        return self._fit_table(super().fit, X, y, sample_weight, groups, options)

    def predict(self, X: Any, *args: Any, **options: Any) -> Any:
        """Predict from the converted table."""
        return super().predict(self._cast_columns(_convert_table(X)), *args, **options)


class LGBMClassifier(_Adapter, lightgbm.LGBMClassifier):
    """LightGBM's classifier, for any dataframe."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **options: Any,
    ) -> Any:
        """Fit on the converted table; early stopping validates on whole `groups`."""
        return self._fit_table(super().fit, X, y, sample_weight, groups, options)

    def predict_proba(self, X: Any, *args: Any, **options: Any) -> Any:
        """Predict from the converted table; `predict` calls this method."""
        X = self._cast_columns(_convert_table(X))
        return super().predict_proba(X, *args, **options)


_ADAPTERS: dict[type, type] = {
    lightgbm.LGBMRegressor: LGBMRegressor,
    lightgbm.LGBMClassifier: LGBMClassifier,
}


def adapt_lightgbm_components(estimator: Estimator) -> None:
    """Change each LightGBM estimator in a clone to its subclass here, in place.

    Converting X earlier would miss the tables that a Pipeline's own steps produce.
    """
    for component in iter_components(estimator):
        if adapter := _ADAPTERS.get(type(component)):
            component.__class__ = adapter


def _convert_table(X: Any) -> Any:
    """Return a dataframe as a pandas frame with column names that LightGBM accepts."""
    if not is_frame(X):
        return X
    if not isinstance(X, pd.DataFrame):
        # Booleans with nulls and decimals would become columns of objects.
        frame = nw.from_native(X, eager_only=True)
        names = [n for n, t in frame.schema.items() if t in (nw.Boolean, nw.Decimal)]
        floats = [frame[name].cast(nw.Float64) for name in names]
        X = to_pandas(frame.with_columns(*floats).to_native())
    names = [str(name) for name in X.columns]
    # LightGBM replaces spaces with underscores, and then requires unique names.
    is_unique = len({name.replace(" ", "_") for name in names}) == len(names)
    if is_unique and not _INVALID_NAME_CHARACTERS.search("".join(names)):
        return X
    valid = [
        _INVALID_NAME_CHARACTERS.sub("_", name).replace(" ", "_") for name in names
    ]
    if len(set(valid)) < len(valid):
        valid = [f"{name}_{index}" for index, name in enumerate(valid)]
    return X.set_axis(valid, axis=1)


def _find_categorical_columns(X: Any) -> frozenset[int]:
    """Return the indices of a pandas frame's categorical and text columns."""
    columns = X.items() if isinstance(X, pd.DataFrame) else ()
    indices = []
    for index, (_, column) in enumerate(columns):
        kind = infer_dtype(column)
        if kind == "string":
            check_text_is_categorical(column, sorted(column.dropna().unique()))
        if kind in ("string", "categorical"):
            indices.append(index)
    return frozenset(indices)


def _select_validation_rows(y: Any, groups: Any, random_state: Any) -> BoolArray:
    """Mask every fifth group, or row, in order of its mean y; ties are shuffled.

    This stratifies a rare outcome. The extremes, and so both classes, stay in training.
    """
    units = np.arange(len(y)) if groups is None else pd.factorize(np.asarray(groups))[0]
    values = y if y.dtype.kind in "fiub" else pd.factorize(y)[0]
    means = np.bincount(units, values) / np.bincount(units)
    if len(means) < _MIN_UNITS:
        raise ValueError(
            f"LightGBM's early stopping requires at least {_MIN_UNITS} "
            f"{'rows' if groups is None else 'groups'} in each fit; got {len(means)}. "
            "Remove early_stopping_rounds, and set n_estimators."
        )
    shuffled = np.random.default_rng(random_state or 0).permutation(len(means))
    order = shuffled[np.argsort(means[shuffled], kind="stable")]
    is_selected = np.zeros(len(means), dtype=bool)
    is_selected[order[2:-1:_UNITS_PER_VALIDATION_UNIT]] = True
    return is_selected[units]
