"""The grid of covariate values at which a plot evaluates a rule."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.dates
import narwhals as nw
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from narwhals.dependencies import is_numpy_array, is_pandas_dataframe

from skitr.data.columns import ColumnParser, format_column_value, format_level
from skitr.plotting.style import LITERAL, measure_width, wrap_label
from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

N_CELLS = 150
_MAX_DISCRETE_VALUES = 6
_MAX_CATEGORIES = 40
_MAX_POINTS = 2_000


class GridAxis:
    """The discretization of one covariate, with an extra cell for any missing values.

    Attributes
    ----------
    values : Series of shape (n_cells,)
        The covariate value of each cell, in the column's dtype where representable.
    edges : ndarray of shape (n_cells + 1,)
        The cell boundaries, in axis coordinates.
    centers : ndarray of shape (n_cells,)
        The axis coordinates of `values`.
    is_discrete : ndarray of shape (n_cells,)
        Whether each cell is a category or the missing value.
    coordinates : ndarray of shape (n_samples,)
        The subjects' axis coordinates, jittered for categories and missing values.
    ticks : dict of float to str
        The tick labels, by coordinate.
    missing_edge : float or None
        The lower boundary of the cell for missing values.
    """

    values: pd.Series
    edges: FloatArray
    centers: FloatArray
    is_discrete: BoolArray
    ticks: dict[float, str]
    missing_edge: float | None

    def __init__(self, column: pd.Series, seed: int) -> None:
        self._column = column = column.reset_index(drop=True)
        self._parser = ColumnParser(column.to_frame())
        parsed = self._parser.parse_table(column.to_frame())[:, 0]
        observed = np.flatnonzero(~np.isnan(parsed))
        if not len(observed):
            raise ValueError(
                f"Column {column.name!r} has only missing values. "
                "Pass another column in features."
            )
        unique, first_index, inverse = np.unique(
            parsed[observed], return_index=True, return_inverse=True
        )
        jitter = np.random.default_rng(seed).uniform(-0.35, 0.35, len(parsed))
        self.coordinates, self.missing_edge = parsed, None
        if self._parser.levels or len(unique) <= _MAX_DISCRETE_VALUES:
            cells = self._create_category_cells(observed[first_index])
            self.coordinates[observed] = cells[inverse]
            self.coordinates += jitter
            self.centers, width = self.edges[1:] - 0.5, 1.0
            self.is_discrete = np.ones(len(self.values), dtype=bool)
        else:
            self._create_numeric_cells(unique, observed[first_index])
            self.centers = self._parser.parse_table(self.values.to_frame(column.name))[
                :, 0
            ]
            self.is_discrete = np.zeros(len(self.values), dtype=bool)
            width = 0.14 * float(np.ptp(self.edges))
        if (is_missing := np.isnan(self.coordinates)).any():
            self.missing_edge = end = float(self.edges[-1])
            self.values = pd.concat([self.values, column[is_missing].iloc[:1]])
            self.edges = np.append(self.edges, end + width)
            self.centers = np.append(self.centers, end + width / 2)
            self.is_discrete = np.append(self.is_discrete, True)
            self.coordinates[is_missing] = end + width * (0.5 + jitter[is_missing])
            self.ticks = {t: s for t, s in self.ticks.items() if t < end - 0.4 * width}
            self.ticks[end + width / 2] = "missing"

    def configure_x_axis(self, ax: Axes) -> None:
        """Set the limits and ticks of the x axis; labels that would overlap rotate."""
        labels = [wrap_label(text, 18) for text in self.ticks.values()]
        rotation: dict[str, Any] = {}
        if measure_width(labels) * len(labels) > 3.9:
            rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(list(self.ticks), labels, **LITERAL | rotation)
        ax.set(xlim=self.edges[[0, -1]])

    def _create_category_cells(self, rows: IntArray) -> IntArray:
        """Create sorted cells from one row per category, and return their indices."""
        if len(rows) > _MAX_CATEGORIES:
            raise ValueError(
                f"Column {self._column.name!r} has {len(rows):,} categories; an "
                f"axis supports at most {_MAX_CATEGORIES}. Pass only the rows of X "
                "with the categories to plot."
            )
        self.values = self._column.iloc[rows].sort_values()
        self.edges = np.arange(-0.5, len(rows), dtype=np.float64)
        self.ticks = {float(k): format_level(v) for k, v in enumerate(self.values)}
        return np.asarray(self.values.index.get_indexer(rows))

    def _create_numeric_cells(self, unique: FloatArray, rows: IntArray) -> None:
        low, high = unique[0], unique[-1]
        margin = 0.03 * (high - low)
        self.edges = np.linspace(low - margin, high + margin, N_CELLS + 1)
        centers = np.clip((self.edges[1:] + self.edges[:-1]) / 2, low, high)
        kind, is_integer = self._parser.kinds[0], (unique % 1 == 0).all()
        if kind == "numbers":
            values = pd.Series(centers.round() if is_integer else centers)
            self.values = values.astype(self._column.dtype)
        else:
            nearest = np.searchsorted((unique[1:] + unique[:-1]) / 2, centers)
            self.values = self._column.iloc[rows[nearest]]
        if kind == "dates":
            # Ticks at calendar boundaries, such as months, in days since 1970.
            dates: Any = matplotlib.dates
            limits = pd.to_datetime([low, high], unit="D", utc=True).to_pydatetime()
            locator = dates.AutoDateLocator("UTC", minticks=3, maxticks=7)
            ticks = locator.tick_values(*limits) - dates.date2num(np.datetime64(0, "D"))
        else:
            locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=is_integer)
            ticks = locator.tick_values(low, high)
        self.ticks = {
            tick: format_column_value(self._parser, 0, tick, "z.10g")
            for tick in ticks
            if low - margin <= tick <= high + margin
        }


def convert_to_frame(X: Table) -> pd.DataFrame:
    """Return X as a pandas frame; an array's columns are named by their index."""
    return to_pandas(X) if is_frame(X) else pd.DataFrame(X).infer_objects()


def check_columns(
    frame: pd.DataFrame, features: Iterable[Any], at: Mapping[Any, Any]
) -> None:
    """Raise unless the plotted `features` and those in `at` are distinct columns."""
    if unknown := [name for name in [*features, *at] if name not in frame.columns]:
        raise ValueError(
            f"X has no column {format_values(unknown)}. Choose among "
            f"{format_values(frame.columns)}."
        )
    if conflicts := [name for name in features if name in at]:
        raise ValueError(
            f"{format_values(conflicts)} is in both features and at. Remove it from at."
        )


def sample_point_rows(n_rows: int) -> IntArray:
    """Return the indices of the subjects to draw, in random order."""
    return np.random.default_rng(0).permutation(n_rows)[:_MAX_POINTS]


def format_slice_caption(
    subject: str, n_others: int, at: Mapping[Any, Any], n_drawn: int, n_samples: int
) -> str:
    """State where the other covariates are fixed, and any sampling of the points."""
    parts = [f"{name} = {value}" for name, value in at.items()]
    if n_others > len(at):
        remaining = format_count(n_others - len(at), "other covariate")
        parts.append(f"typical values of {remaining}")
    caption = f"{subject} at {' and '.join(parts)}." if parts else ""
    if n_drawn < n_samples:
        caption += f" Points: a random {n_drawn:,} of {n_samples:,} subjects."
    return caption.strip()


def make_grid_table(
    X: Table, row: pd.DataFrame, columns: Mapping[Any, pd.Series]
) -> Table:
    """Repeat `row` with the values of `columns`, in the container type of X."""
    n_rows = len(next(iter(columns.values())))
    table = row.iloc[np.zeros(n_rows, dtype=int)].reset_index(drop=True)
    for name, values in columns.items():
        table[name] = values.reset_index(drop=True)
    return convert_like(X, table)


def make_reference_row(frame: pd.DataFrame, at: Mapping[Any, Any]) -> pd.DataFrame:
    """Return one row with each column's value in `at`, or else its median or mode."""
    columns = {}
    for name, column in frame.items():
        observed = column.dropna()
        if name in at:
            columns[name] = _coerce_value(column, at[name])
        elif observed.empty:
            columns[name] = column.iloc[:1]
        elif column.dtype.kind in "fiumM":
            # An observed value keeps the dtype, and is valid for category codes.
            columns[name] = observed.sort_values().iloc[[(len(observed) - 1) // 2]]
        else:
            codes = pd.factorize(observed)[0]
            columns[name] = observed.iloc[[np.bincount(codes)[codes].argmax()]]
    return pd.DataFrame({name: c.reset_index(drop=True) for name, c in columns.items()})


def _coerce_value(column: pd.Series, value: Any) -> pd.Series:
    """Return `value` as a Series of length 1, in the dtype of `column` if possible."""
    matches = column[column.isna() if pd.isna(value) else column.isin([value])]
    if not len(matches) and isinstance(value, str):
        matches = column[column.astype(str).str.strip() == value.strip()]
    if len(matches):
        return matches.iloc[:1]
    if pd.isna(value):
        return column.iloc[:0].reset_index(drop=True).reindex([0])
    if column.dtype.kind in "fiu" and pd.api.types.is_number(value):
        return pd.Series([value])
    if column.dtype.kind in "mM":
        return pd.Series([value]).astype(column.dtype)
    raise ValueError(
        f"at= sets {column.name!r} to {value!r}, but that column contains "
        f"{format_values(column.dropna().unique())}. Pass one of its values."
    )


def convert_like(X: Table, frame: pd.DataFrame) -> Table:
    """Convert a pandas frame to the container type and dtypes of X."""
    if is_pandas_dataframe(X):
        return frame
    if is_numpy_array(X):
        return frame.to_numpy(dtype=None if X.dtype.kind in "fiub" else X.dtype)
    template = nw.from_native(X, eager_only=True)
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    table = nw.from_dict(columns, backend=template.implementation)
    # A fractional value in `at` must not be truncated to an integer.
    fractional = {n for n in frame.select_dtypes("float") if (frame[n] % 1 > 0).any()}
    return table.with_columns(
        table[name].cast(dtype)
        for name, dtype in template.schema.items()
        if dtype != table.schema[name] and (dtype.is_float() or name not in fractional)
    ).to_native()
