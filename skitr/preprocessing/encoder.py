"""Imputation, one-hot encoding and scaling of mixed-type tables."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.row_order import check_row_order
from skitr.data.columns import ColumnParser
from skitr.data.target import get_sample_weight
from skitr.preprocessing.one_hot import MAX_CATEGORIES, CategoryIndicators
from skitr.preprocessing.outliers import find_valid_ranges, mask_outliers
from skitr.utils.dataframes import check_dense_size, check_table, take_rows
from skitr.utils.magnitude import MAX_MAGNITUDE, check_magnitude
from skitr.utils.moments import compute_std
from skitr.utils.records import get_record_keys, is_records, stack_records
from skitr.utils.sklearn_bases import BaseEstimator, TransformerMixin
from skitr.utils.types import FloatArray, IntArray, Labels, Table
from skitr.utils.validation import RowAligner, validate_sample_weight

_CELLS_PER_BATCH = 100_000


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table as it comes into complete numbers on a common scale.

    skitr's built-in models apply it internally. Put it in a Pipeline before a
    regressor that requires numeric input. Of `y` it reads only the sampling weights:
    means and scales are weighted, and rows of weight 0 are not learned from.

    - Numbers are standardized. A missing one becomes the training mean, and a
      column that was incomplete in training gains an indicator. If the outer 2% on
      each side more than triple the standard deviation, the scale is winsorized.
    - Numbers isolated from the rest of their column, such as the sentinel -999 among
      ages, count as missing. A skewed but continuous tail does not.
    - Columns with two values, numbers or not, are centered with the values 2 apart,
      so that a rare one is not inflated.
    - Other categories become centered indicators. Beyond 100 in a column, the
      rarest share one. A category unseen in training counts as missing.
    - Columns that are constant in training carry no information and yield none.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import TableEncoder
    >>> X = pd.DataFrame({"age": [50, 70, None, 60], "sex": ["f", "m", "m", "f"]})
    >>> TableEncoder().set_output(transform="pandas").fit_transform(X).round(2)
        age  sex=m  age (missing)
    0 -1.41   -1.0         -0.5
    1  1.41    1.0         -0.5
    2  0.00    1.0          1.5
    3  0.00   -1.0         -0.5
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": True}

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Learn the categories, means and scales of X."""
        self.fit_transform(X, y, sample_weight)
        return self

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: Any = None
    ) -> FloatArray:
        """Learn from X and encode it."""
        # In a Pipeline, the rule receives the encoded X without its index.
        check_row_order(X, y)
        X = check_table(self, X, reset=True)
        RowAligner().check_indexes(X=X, sample_weight=sample_weight)
        weights = get_sample_weight(y) if sample_weight is None else sample_weight
        weights = validate_sample_weight(weights, len(X))
        if weights is None or weights.all():
            return self._fit_and_encode(X, weights)
        self._fit_and_encode(take_rows(X, weights > 0), weights[weights > 0])
        return self._encode_table(X)

    def _fit_and_encode(self, X: Table, weights: FloatArray | None) -> FloatArray:
        weights = _normalize_weights(weights)
        self.parser_ = ColumnParser(X)
        values = self.parser_.parse_table(X)
        levels = self.parser_.levels
        self._categorical = [j for j in levels if len(levels[j]) > 2]
        self._numeric = [j for j in range(X.shape[1]) if j not in self._categorical]
        n_indicators = sum(
            min(len(levels[j]), MAX_CATEGORIES) for j in self._categorical
        )
        check_dense_size(len(values), len(self._numeric) + n_indicators)

        _check_column_magnitudes(values, self.parser_.names)
        self._valid_ranges = find_valid_ranges(values, self._numeric)
        mask_outliers(values, self._valid_ranges)
        is_incomplete = np.isnan(values).any(axis=0)
        is_incomplete[self._categorical] = False
        self._incomplete = np.flatnonzero(is_incomplete)
        self._means = np.average(values, 0, weights)
        for j in self._incomplete:
            self._means[j] = _compute_observed_mean(values[:, j], weights)
        self._indicators = {
            j: CategoryIndicators(values[:, j], len(levels[j]))
            for j in self._categorical
        }
        expanded = self._impute_and_encode(values)

        low, high = expanded.min(axis=0), expanded.max(axis=0)
        is_binary = ((expanded == low) | (expanded == high)).all(axis=0)
        self._center, std = _compute_center_and_scale(expanded, low, high, weights)
        scale = np.where(is_binary, (high - low) / 2, std)
        scale[len(self._numeric) + len(self._incomplete) :] = 1
        # The imputed mean of a constant column can have rounding error.
        is_varying = high - low > 1e-14 * np.abs(high)
        self._factor = np.divide(1, scale, out=np.zeros_like(scale), where=is_varying)
        # Regressors require at least 1 column, so keep a column of zeros.
        self._kept = np.flatnonzero(is_varying) if is_varying.any() else np.array([0])
        return self._scale_columns(expanded)

    def transform(self, X: Any) -> FloatArray:
        """Encode X with what `fit` learned."""
        check_is_fitted(self)
        return self._transform_to_array(X)

    def _transform_to_array(self, X: Any) -> FloatArray:
        """Run `transform` without scikit-learn's slow `set_output` wrapper."""
        if is_records(X):
            # Building a frame would take longer than encoding a record.
            return self._encode_table(stack_records(X, get_record_keys(self)))
        return self._encode_table(check_table(self, X, reset=False))

    def _encode_table(self, X: Table) -> FloatArray:
        values = self.parser_.parse_table(X)
        mask_outliers(values, self._valid_ranges)
        return self._scale_columns(self._impute_and_encode(values))

    def get_feature_names_out(self, input_features: Any = None) -> Labels:
        """Name the encoded columns, as in ``sex=m`` and ``age (missing)``."""
        check_is_fitted(self)
        levels = self.parser_.levels
        source = self.parser_.names if input_features is None else input_features
        names = [
            f"{source[j]}={levels[j][-1]}" if levels.get(j) else str(source[j])
            for j in self._numeric
        ]
        names += [f"{source[j]} (missing)" for j in self._incomplete]
        for j, indicators in self._indicators.items():
            suffixes = [*(f"={level}" for level in levels[j]), " (missing)"]
            names += [f"{source[j]}{suffixes[k]}" for k in indicators.frequent_codes]
            if indicators.has_rare_codes:
                names.append(f"{source[j]} (rare)")
        return np.array(names, dtype=object)[self._kept]

    def source_columns(self) -> IntArray:
        """Return the index in X of the source of each encoded column."""
        names = self.get_feature_names_out(
            [f"{j} " for j in range(self.n_features_in_)]
        )
        return np.array([int(name.partition(" ")[0]) for name in names])

    def unscale(self, coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Convert coefficients, (n_encoded, n_outputs), to unscaled and 0/1 columns.

        Return the intercept offsets and the new coefficients. A missing value counts
        as 0: the coefficient of its indicator absorbs the imputed mean.
        """
        raw = np.zeros((len(self._center), coef.shape[1]))
        raw[self._kept] = coef * self._factor[self._kept, None]
        offsets = -self._center @ raw
        indices = np.searchsorted(self._numeric, self._incomplete)
        indicators = len(self._numeric) + np.arange(len(indices))
        means = self._means[self._incomplete, None]
        raw[indicators] += means * raw[indices]
        return offsets, raw[self._kept]

    def _impute_and_encode(self, values: FloatArray) -> FloatArray:
        """Impute missing values in place, and append the indicator columns."""
        indicators = [np.isnan(values[:, self._incomplete])]
        for j, categories in self._indicators.items():
            indicators.append(categories.encode_codes(values[:, j]))
        np.copyto(values, self._means, where=np.isnan(values))
        if not (self._categorical or len(self._incomplete)):
            return values
        blocks = [values[:, self._numeric], *indicators]
        expanded = np.empty((len(values), sum(b.shape[1] for b in blocks)), order="F")
        return np.concatenate(blocks, axis=1, out=expanded)

    def _scale_columns(self, expanded: FloatArray) -> FloatArray:
        is_all_kept = len(self._kept) == expanded.shape[1]
        encoded = expanded if is_all_kept else expanded[:, self._kept]
        encoded -= self._center[self._kept]
        encoded *= self._factor[self._kept]
        return encoded

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _check_column_magnitudes(values: FloatArray, names: list[Any]) -> None:
    largest = np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values))
    for j in np.flatnonzero((largest > MAX_MAGNITUDE) | (largest < 1 / MAX_MAGNITUDE)):
        check_magnitude(f"Column {names[j]!r} of X", values[:, j])


def _normalize_weights(weights: FloatArray | None) -> FloatArray | None:
    """Return the weights over their maximum, rounded to 32 bits; None if equal.

    Otherwise rescaling them would change the last bits of the output, and with them
    the bins of a boosted tree.
    """
    if weights is None or not np.ptp(weights):
        return None
    mantissa, exponent = np.frexp(weights / weights.max())
    return np.asarray(np.ldexp(np.rint(mantissa * 2.0**32), exponent - 32))


def _compute_observed_mean(column: FloatArray, weights: FloatArray | None) -> float:
    """Return the mean of the values that are not NaN, or 0 if there are none."""
    is_observed = ~np.isnan(column)
    weights = is_observed * (1.0 if weights is None else weights)
    total = (np.where(is_observed, column, 0) * weights).sum()
    return float(total / weights.sum()) if weights.any() else 0.0


def _compute_center_and_scale(
    values: FloatArray, low: FloatArray, high: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return means and standard deviations, winsorized where outliers dominate them.

    A heavy tail would otherwise scale the other values to almost 0.
    """
    center = np.average(values, axis=0, weights=weights)
    # In batches, because std copies its input.
    size = 1 + _CELLS_PER_BATCH // len(values)
    batches = [values[:, j : j + size] for j in range(0, values.shape[1], size)]
    std = np.concatenate([compute_std(batch, weights) for batch in batches])
    heavy_tailed = np.flatnonzero(np.maximum(high - center, center - low) > 4 * std)
    n_clipped = 1 + len(values) // 50
    for start in range(0, len(heavy_tailed), size):
        columns = heavy_tailed[start : start + size]
        bounds = np.sort(values[:, columns], axis=0)[[n_clipped, -1 - n_clipped]]
        clipped = values[:, columns].clip(*bounds)
        scale = compute_std(clipped, weights)
        is_dominated = (bounds[0] < bounds[1]) & (scale < std[columns] / 3)
        for k in np.flatnonzero(is_dominated):
            center[columns[k]] = np.average(clipped[:, k], weights=weights)
            std[columns[k]] = scale[k]
    return center, std


def make_array_encoder() -> TableEncoder:
    """Return an encoder that outputs arrays regardless of `transform_output`."""
    return TableEncoder().set_output(transform="default")
