"""Means and variances of the covariates by subgroup."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.columns import ColumnParser, format_column_value
from skitr.reporting.text import format_percent
from skitr.utils.types import FloatArray, IntArray


@dataclass(frozen=True)
class CovariateMoments:
    """Means and variances, of shape (n_features, n_subgroups).

    A feature is a numeric column, a category or a missingness indicator. `features` has
    its ``column``, ``column_index`` and ``is_binary``.
    """

    features: pd.DataFrame
    means: pd.DataFrame
    variances: pd.DataFrame

    def standardize_differences(self, differences: pd.Series) -> pd.Series:
        """Divide by the pooled standard deviation, with 0 for 0/0."""
        pooled_sd = np.sqrt(self.variances.mean(axis=1))
        return (differences / pooled_sd).mask(differences == 0, 0.0)

    def format_means(self, parser: ColumnParser, row: int) -> list[str]:
        """Format one feature's mean in each subgroup."""
        feature, means = self.features.iloc[row], self.means.iloc[row]
        if feature["is_binary"]:
            return [format_percent(mean) for mean in means]
        index = feature["column_index"]
        if parser.kinds[index] == "dates":
            means = means.round()
        # Show two significant digits of the difference between the means.
        span = float(means.max() - means.min())
        spec = f"z,.{max(1 - int(np.floor(np.log10(span))), 0) if span else 0}f"
        return [format_column_value(parser, index, m, spec) for m in means]


def profile_covariates(
    parser: ColumnParser, values: FloatArray, codes: IntArray, weights: FloatArray
) -> CovariateMoments:
    """Compute weighted moments for each subgroup code 0, 1, ... in `codes`."""
    rows = [
        (f"{name}{suffix}", name, j, *rest)
        for j, name in enumerate(parser.names)
        for suffix, *rest in _iter_features(
            values[:, j], parser.levels.get(j), codes, weights
        )
    ]
    labels, columns, indices, is_binary, means, variances = zip(*rows, strict=True)
    index = pd.Index(labels, name="feature")
    features = {"column": columns, "column_index": indices, "is_binary": is_binary}
    return CovariateMoments(
        pd.DataFrame(features, index),
        pd.DataFrame(np.array(means), index),
        pd.DataFrame(np.array(variances), index),
    )


def find_largest_features(magnitudes: pd.Series, columns: pd.Series) -> list[int]:
    """Return the row of each column's largest feature, in descending order."""
    order = np.argsort(-magnitudes.to_numpy().round(9), kind="stable")
    return [int(row) for row in order[~columns.iloc[order].duplicated().to_numpy()]]


def _iter_features(
    column: FloatArray, levels: list[str] | None, codes: IntArray, weights: FloatArray
) -> Iterator[tuple[str, bool, Any, Any]]:
    """Yield each feature's label suffix, binary flag, means and variances."""
    totals, known = np.bincount(codes, weights), ~np.isnan(column)
    n_subgroups, observed = len(totals), column[known]
    proportions = {}
    if levels:
        cells = observed.astype(np.intp) * n_subgroups + codes[known]
        sums = np.bincount(cells, weights[known], len(levels) * n_subgroups)
        names = [f"={level}" for level in levels]
        proportions = dict(
            zip(names, sums.reshape(-1, n_subgroups) / totals, strict=True)
        )
    elif len(observed):
        moments = _compute_moments(observed, codes[known], weights[known], n_subgroups)
        yield "", bool(((observed == 0) | (observed == 1)).all()), *moments
    if not known.all():
        proportions[" (missing)"] = np.bincount(codes, weights * ~known) / totals
    for suffix, proportion in proportions.items():
        yield suffix, True, proportion, proportion * (1 - proportion)


def _compute_moments(
    numbers: FloatArray, codes: IntArray, weights: FloatArray, n_subgroups: int
) -> tuple[Any, Any]:
    totals = np.bincount(codes, weights, n_subgroups)
    totals = np.where(totals > 0, totals, np.nan)
    # Shifting by one value makes the differences of a constant column exactly 0.
    shifted = numbers - numbers[0]
    means = np.bincount(codes, weights * shifted, n_subgroups) / totals
    squares = np.bincount(codes, weights * (shifted - means[codes]) ** 2, n_subgroups)
    return means + numbers[0], squares / totals
