"""Checks for structural positivity violations and for covariate imbalance."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import rel_entr

from skitr.data.arm_counts import compute_weight_effect
from skitr.data.clusters import estimate_arm_correlations
from skitr.data.columns import ColumnParser, format_column_value
from skitr.data.strata import compute_arm_shares
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.utils.dataframes import take_rows
from skitr.utils.messages import format_count, format_rows, format_values
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

# A cell with this expected count is empty with probability 2e-9.
_MIN_EXPECTED_COUNT = 20
_N_NEIGHBORS = 12
# For empty runs and for imbalance; the false positive rate is about 1e-6.
_SURPRISAL_THRESHOLD = 14
_MAX_REPORTED = 4
# Sorting every column of more rows would take longer than a closed-form evaluation.
_MAX_SCREENING_ROWS = 20_000


class UnavailableArmError(ValueError):
    """A positivity violation: a subgroup lacks an arm whose expected count is large.

    No weighting identifies the subgroup's potential outcomes under that arm.

    Attributes
    ----------
    subjects : ndarray of bool of shape (n_samples,)
        True for the subjects who lack an arm.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import UnavailableArmError, estimate_propensity
    >>> X = pd.DataFrame({"clinic": ["city"] * 200 + ["rural"] * 100})
    >>> arm = ["drug", "surgery"] * 100 + ["drug"] * 100
    >>> try:
    ...     estimate_propensity(X, arm)
    ... except UnavailableArmError as error:
    ...     X[error.subjects]["clinic"].unique().tolist()
    ['rural']
    """

    subjects: BoolArray


def check_positivity(X: Table, data: StudyData) -> None:
    """Run `check_arms_available` if the propensity is constant by stratum and arm.

    A study with stages was checked by `make_stage_target`.
    """
    if isinstance(data, TreatmentData) and (parsed := _parse_if_randomized(X, data)):
        check_arms_available(*parsed, data)


def screen_positivity(X: Table, data: StudyData) -> None:
    """Run `check_positivity`, on large data only if a random sample of it fails."""
    if len(data) > _MAX_SCREENING_ROWS:
        rng = np.random.default_rng(0)
        rows = np.sort(rng.choice(len(data), _MAX_SCREENING_ROWS, replace=False))
        with suppress(UnavailableArmError), np.errstate(divide="ignore"):
            check_positivity(take_rows(X, rows), data.take(rows))
            return
    check_positivity(X, data)


def find_unbalanced_columns(X: Table, data: TreatmentData) -> list[Any]:
    """Return the columns with extreme imbalance despite a constant propensity.

    A column's cells are its categories, or its values above and below the mean, and
    its missing values.
    """
    if not (parsed := _parse_if_randomized(X, data)):
        return []
    parser, values = parsed
    sampled = _scale_sample_weights(data)
    weights = [w * sampled for w in _compute_row_weights(data)]
    received = [w * (data.arm == arm) for arm, w in enumerate(weights)]
    exposures = _compute_exposures(data, weights)
    threshold = _SURPRISAL_THRESHOLD + np.log(values.shape[1])
    unbalanced = []
    for index, column in enumerate(values.T):
        known = ~np.isnan(column)
        if index not in parser.levels and known.any():
            column = column > column[known].mean()
        cell = np.where(known, column + 1, 0).astype(np.intp)
        effect = 1.0
        if data.sample_weight is not None:
            effect = compute_weight_effect(cell * len(data.arms) + data.arm, sampled)
        for terms in zip(weights, received, exposures, strict=True):
            sums = (np.bincount(cell, w) for w in terms)
            if _compute_max_log_ratio(*sums) > threshold * effect:
                unbalanced.append(parser.names[index])
                break
    return unbalanced


def _compute_max_log_ratio(sizes: Any, counts: Any, exposures: Any) -> float:
    """Return the largest log likelihood ratio of a cell against all the others."""
    cells = np.array([sizes, counts, exposures * counts.sum() / exposures.sum()])
    ratios = sum(
        rel_entr(np.maximum(k, 0), expected)
        + rel_entr(np.maximum(n - k, 0), n - expected)
        for n, k, expected in [cells, cells.sum(axis=1, keepdims=True) - cells]
    )
    return float(np.max(ratios, where=np.isfinite(ratios), initial=0))


def _parse_if_randomized(
    X: Table, data: TreatmentData
) -> tuple[ColumnParser, FloatArray] | None:
    if data.has_varying_propensity():
        return None
    try:
        parser = ColumnParser(X)
        return parser, parser.parse_table(X)
    except TypeError, ValueError:
        # X may hold free text, for example, that a step of a Pipeline can parse.
        return None


def check_arms_available(
    parser: ColumnParser, values: FloatArray, data: TreatmentData
) -> None:
    """Raise if an arm is absent from a cell in which its expected count is large."""
    # Bonferroni correction for the number of cells.
    min_count = max(_MIN_EXPECTED_COUNT, float(np.log(1e4 * values.size)))
    # A few rows of large weight may lack an arm by chance.
    sampled = _scale_sample_weights(data).clip(max=1)
    weights = [w * sampled for w in _compute_row_weights(data)]
    terms = list(zip(weights, _compute_exposures(data, weights), strict=True))
    shares = compute_arm_shares(data.strata, data.arm, len(data.arms), None)
    subjects, cases = np.zeros(len(data), dtype=bool), []
    # A lower bound on the number of rows in a cell whose expected count is min_count.
    min_lengths = [
        min_count * exposures.mean() / exposures.max() / np.mean(w * (data.arm == arm))
        for arm, (w, exposures) in enumerate(terms)
    ]
    for index, column in enumerate(values.T):
        if not _has_long_absence(data.arm[column.argsort()], min_lengths):
            continue
        cells = _find_empty_cells(parser, index, column, data.arm, terms, min_count)
        for arm, condition, rows in cells:
            subjects |= rows
            expected = shares[rows, arm].sum()
            label = format_values(data.arms[[arm]])
            sentence = (
                f"None of the {format_count(int(rows.sum()), 'subject')} whose "
                f"{parser.names[index]!r} is {condition} received arm {label}, where "
                f"the expected count is about {expected:,.0f}."
            )
            cases.append((-expected, sentence, label, index))
    if not cases:
        return
    cases.sort()
    sentences = [sentence for _, sentence, *_ in cases[:_MAX_REPORTED]]
    if (n_omitted := len(cases) - _MAX_REPORTED) > 0:
        sentences.append(f"Likewise in {format_count(n_omitted, 'more case')}.")
    columns = [parser.names[j] for j in sorted({case[3] for case in cases})]
    error = UnavailableArmError(
        f"Positivity appears to be violated. {' '.join(sentences)} This concerns "
        f"{format_rows(subjects)}, marked in this error's .subjects.\n"
        "- If a column was recorded after treatment, as adherence is, drop it from X "
        f"and keep all subjects. Check {columns}.\n"
        "- If arms were assigned to clusters, such as clinics, pass them as groups=.\n"
        "- If these subjects were ineligible for the arm, keep only the others. Or "
        "add an eligibility column, declare it with "
        f"Stage(..., available={{{cases[0][2]}: {{column: True}}}}) as the one stage "
        "of make_stage_target, and wrap each rule in MultiStageRule; estimate any "
        "propensities separately for each set of available arms."
    )
    error.subjects = subjects
    raise error


def _has_long_absence(received: IntArray, min_lengths: list[float]) -> bool:
    """Return whether any arm is absent from `min_lengths[arm]` adjacent rows."""
    for arm, min_length in enumerate(min_lengths):
        [rows] = np.concatenate([[True], received == arm, [True]]).nonzero()
        if (rows[1:] - rows[:-1]).max() >= min_length:
            return True
    return False


def _scale_sample_weights(data: TreatmentData) -> FloatArray:
    """Return the number of independent rows that each row counts as."""
    if (weights := data.normalized_weights) is None:
        return np.ones(len(data))
    return weights / compute_weight_effect(data.arm, weights)


def _compute_row_weights(data: TreatmentData) -> list[FloatArray]:
    """Return, for each arm's indicator, 1 / design effect of each row.

    Under cluster randomization, the weights of a group sum to 1.
    """
    if data.groups is None or data.n_units == len(data):
        return [np.ones(len(data))] * len(data.arms)
    sizes = np.bincount(data.groups)[data.groups]
    correlations = estimate_arm_correlations(len(data.arms), data.arm, data.groups)
    return [1 / (1 + (sizes - 1) * correlation) for correlation in correlations]


def _compute_exposures(
    data: TreatmentData, weights: list[FloatArray]
) -> list[FloatArray]:
    """Return `weights`, in proportion to each arm's share in the row's stratum."""
    if data.strata is None:
        return weights
    shares = compute_arm_shares(
        data.strata, data.arm, len(data.arms), data.sample_weight
    )
    return [w * share for w, share in zip(weights, shares.T, strict=True)]


def _find_empty_cells(
    parser: ColumnParser,
    index: int,
    column: FloatArray,
    received: IntArray,
    weights_and_exposures: list[tuple[FloatArray, FloatArray]],
    min_count: float,
) -> Iterator[tuple[int, str, BoolArray]]:
    """Yield (arm, condition, rows) for each category or range that lacks an arm."""
    # Missing values sort last, into one cell.
    distinct, cell = np.unique(column, return_inverse=True)
    n_known = int(np.count_nonzero(~np.isnan(distinct)))
    levels = parser.levels.get(index)
    for arm, (row_weights, exposures) in enumerate(weights_and_exposures):
        sizes = np.bincount(cell, exposures).astype(float)
        counts = np.bincount(cell, row_weights * (received == arm)).astype(float)
        min_size = min_count * sizes.sum() / counts.sum()
        for k in np.flatnonzero((counts == 0) & (sizes >= min_size)):
            if k == n_known:
                yield arm, "missing", cell == k
            elif levels:
                yield arm, repr(levels[int(distinct[k])]), cell == k
        if levels:
            continue
        for start, stop in _find_empty_runs(
            sizes[:n_known], counts[:n_known], min_size
        ):
            low, high = (
                format_column_value(parser, index, distinct[k], ".10g")
                for k in (start, stop - 1)
            )
            condition = low if stop - start == 1 else f"from {low} to {high}"
            yield arm, condition, (start <= cell) & (cell < stop)


def _find_empty_runs(
    sizes: FloatArray, counts: FloatArray, min_size: float
) -> Iterator[tuple[int, int]]:
    """Yield long runs of ordered cells that lack an arm frequent in adjacent cells.

    A rate that decays gradually in a tail is poor overlap, not a structural zero.
    """
    size_cumsum, count_cumsum = (np.append(0, np.cumsum(x)) for x in (sizes, counts))
    occupied = np.flatnonzero(counts)
    starts, stops = np.append(0, occupied + 1), np.append(occupied, len(counts))
    lengths = size_cumsum[stops] - size_cumsum[starts]
    for k in np.flatnonzero(lengths >= min_size):
        start, stop = int(starts[k]), int(stops[k])
        # Each side extends to the arm's nearest _N_NEIGHBORS subjects.
        offset = count_cumsum[start]
        left = int(np.searchsorted(count_cumsum, offset - _N_NEIGHBORS, "right")) - 1
        right = np.searchsorted(count_cumsum, offset + _N_NEIGHBORS)
        sides = [slice(max(left, 0), start), slice(stop, right)]
        # The negative log probability that all those subjects fall outside the run.
        surprisals = [
            counts[side].sum() * np.log1p(lengths[k] / sizes[side].sum())
            for side in sides
            if sizes[side].size
        ]
        if min(surprisals, default=np.inf) >= _SURPRISAL_THRESHOLD:
            yield start, stop
