"""Covariates by recommended arm, as summaries that disclose no single subject."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from skitr.data.columns import ColumnParser
from skitr.evaluation.overlap.profiles import profile_covariates
from skitr.reporting.views import MIN_CELL_SIZE, RecipientSummary
from skitr.utils.dataframes import to_pandas
from skitr.utils.labels import factorize_labels
from skitr.utils.types import FloatArray, Table


def summarize_recipients(
    X: Table, recommended: pd.Series, weights: FloatArray | None = None
) -> RecipientSummary:
    """Summarize the subjects by their recommended arm, if they have one."""
    frame, has_arm = to_pandas(X), recommended.notna().to_numpy()
    parser, values = _parse_supported_columns(frame)
    if not has_arm.all():
        values = values[has_arm]
    arms, arm_codes = factorize_labels(recommended.to_numpy()[has_arm])
    sizes = pd.Series(np.bincount(arm_codes), arms)
    ones = np.ones(len(arm_codes))
    row_weights = ones if weights is None else weights[has_arm]
    shares = pd.Series(np.bincount(arm_codes, row_weights), arms) / row_weights.sum()
    if not values.size:
        columns = ["column", "kind", "overall", "spread", "difference"]
        features = pd.DataFrame(columns=columns)
        return RecipientSummary(
            sizes, pd.DataFrame(columns=arms), features, list(frame), shares
        )

    by_arm = profile_covariates(parser, values, arm_codes, row_weights)
    pool = partial(profile_covariates, parser, values, np.zeros_like(arm_codes))
    pooled = pool(row_weights)
    column_index = pooled.features["column_index"].to_numpy()
    is_binary = pooled.features["is_binary"].to_numpy()
    overall = pooled.means[0].to_numpy()

    counts = [np.bincount(arm_codes, ~np.isnan(column)) for column in values.T]
    n_observed = np.array(counts)[column_index]
    means = by_arm.means.set_axis(arms, axis=1).where(n_observed >= MIN_CELL_SIZE)
    # A suppressed mean could be derived from the others and the overall mean.
    is_suppressed = ((n_observed > 0) & (n_observed < MIN_CELL_SIZE)).any(axis=1)
    is_suppressed |= is_binary & (sizes.min() < MIN_CELL_SIZE)
    std = np.sqrt(pooled.variances[0].to_numpy())
    mean_range = (means.max(axis=1) - means.min(axis=1)).fillna(0).to_numpy()
    features = pooled.features[["column"]].assign(
        kind=np.where(is_binary, "shares", np.array(parser.kinds)[column_index]),
        overall=np.where(is_suppressed, np.nan, overall),
        spread=std,
        difference=mean_range / np.where(std > 0, std, np.inf),
    )
    unweighted = pooled if weights is None else pool(ones)
    n_positive = np.round(unweighted.means[0].to_numpy() * len(arm_codes))
    is_shown = np.where(is_binary, n_positive, n_observed.sum(axis=1)) >= MIN_CELL_SIZE
    summarized = set(features["column"][is_shown])
    left_out = [name for name in frame if name not in summarized]
    return RecipientSummary(
        sizes, means[is_shown], features[is_shown], left_out, shares
    )


def _parse_supported_columns(frame: pd.DataFrame) -> tuple[ColumnParser, FloatArray]:
    """Skip the columns that only the user's own Pipeline can parse."""
    if parsed := _try_parse_columns(frame):
        return parsed
    mask = [bool(_try_parse_columns(column.to_frame())) for _, column in frame.items()]
    empty = np.empty((len(frame), 0))
    return _try_parse_columns(frame.iloc[:, mask]) or (ColumnParser(empty), empty)


def _try_parse_columns(frame: pd.DataFrame) -> tuple[ColumnParser, FloatArray] | None:
    with suppress(ValueError, TypeError):
        parser = ColumnParser(frame)
        return parser, parser.parse_table(frame)
    return None
