"""The overlap report: tables, summary text and population restriction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.row_order import check_row_order
from skitr.data.population import add_population_note
from skitr.data.target import check_target
from skitr.evaluation.overlap.profiles import find_largest_features
from skitr.reporting.text import SummaryHTMLMixin, format_percent, wrap_text
from skitr.utils.dataframes import as_table, take_rows
from skitr.utils.messages import format_count, format_values
from skitr.utils.types import FloatArray, Table, Target
from skitr.utils.validation import RowAligner

# The conventional threshold for a standardized mean difference.
BALANCE_THRESHOLD = 0.1
_MAX_TABLE_ROWS = 8


@dataclass(frozen=True, repr=False, eq=False)
class OverlapReport(SummaryHTMLMixin):
    """The result of `check_overlap`.

    A feature is a numeric column (``age``), a category (``clinic=north``) or a
    missingness indicator (``bmi (missing)``). Dates and durations count in days.

    Attributes
    ----------
    arms : DataFrame
        A row per arm.

        - ``n``, ``effective_size``: its sample size, and Kish's effective sample size
          under the weights 1 / propensity.
        - ``min_propensity``, ``n_below``: its bound, and the subjects of any arm whose
          probability of it is lower.
        - ``n_kept``, ``effective_size_kept``: the first two, after `restrict`.
    spread : DataFrame
        Quantiles, over all subjects, of the probability of each arm.
    balance : DataFrame
        By feature: its ``column``, and the largest standardized difference between two
        arms ``before`` and ``after`` weighting.
    arm_means : DataFrame
        By feature: each arm's mean or proportion, under ``before`` and ``after``.
    kept : Series of bool
        Whether each subject has overlap. True for a row of weight 0.
    left_out : DataFrame
        By ``unlikely_arm`` and feature: its ``column``, its mean among those
        ``left_out`` for that arm and among the ``kept``, and their standardized
        ``difference``. Empty if all or none are kept.
    propensity : DataFrame of shape (n_samples, n_arms)
        Each subject's probabilities.
    treatment : Series
        Each subject's arm.
    sample_weight : ndarray of shape (n_samples,) or None
        The sampling weights, which multiply 1 / propensity.

    Examples
    --------
    >>> from skitr import check_overlap
    >>> from skitr.datasets import make_observational_study
    >>> study = make_observational_study(confounding=2)
    >>> report = check_overlap(study.X, study.frame["arm"], study.propensity)
    >>> print(report.summary())
    Overlap is poor for ... of 1,000 subjects...
    >>> X, y = report.restrict(study.X, study.y)
    >>> len(y) == int(report.kept.sum())
    True
    """

    arms: pd.DataFrame
    spread: pd.DataFrame
    balance: pd.DataFrame
    arm_means: pd.DataFrame
    kept: pd.Series
    left_out: pd.DataFrame
    propensity: pd.DataFrame
    treatment: pd.Series
    _exclusion_text: str
    sample_weight: FloatArray | None = None

    def restrict(self, X: Any, y: Any) -> tuple[Table, Target]:
        """Keep the subjects with overlap, and record the restriction in the target.

        The selection depends only on the propensities, which are functions of the
        covariates, so they remain valid in the restricted population.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Any covariates of the report's subjects, in the same order.
        y : target of shape (n_samples,)
            From `make_target`, for the same subjects.

        Returns
        -------
        X, y : table and target
            The kept rows. `compare_rules` on them reports in its summary how many were
            kept and how they differ from the rest.
        """
        X, y, kept = as_table(X), check_target(y), self.kept.to_numpy()
        if y["treatment"].ndim > 1:
            raise ValueError(
                "y has several stages, and the report is about one decision. Keep the "
                "rows marked in .kept, and call make_stage_target on those."
            )
        if not len(X) == len(y) == len(kept):
            raise ValueError(
                f"The report is about {format_count(len(kept), 'subject')}, but X has "
                f"{len(X):,} and y has {len(y):,}. Restrict before any other selection."
            )
        RowAligner().check_indexes(**{"the report": self.kept, "X": X})
        check_row_order(X, y)
        if (y["treatment"].astype(object) != self.treatment.to_numpy(object)).any():
            raise ValueError(
                "The arms in y differ from those in the report. Build both from the "
                "same table, in the same row order."
            )
        if (empty_arms := self.arms.index[self.arms["n_kept"] == 0]).size:
            raise ValueError(
                f"No subject of arm {format_values(empty_arms)} has overlap. Lower "
                "min_propensity, or compare fewer arms."
            )
        if kept.all():
            return take_rows(X, kept), y[kept]
        n_kept, n_all = self.arms[["n_kept", "n"]].sum()
        note = (
            f"These estimates are about the {n_kept:,} of {n_all:,} subjects "
            f"({self._format_share(self.kept)}) who had a fair chance of every arm, "
            f"not about the {n_all - n_kept:,} left out. {self._exclusion_text}"
        )
        return take_rows(X, kept), add_population_note(y[kept], note)

    def summary(self) -> str:
        """Return a text summary of overlap and covariate balance, with tables."""
        sizes = self.arms[["n", "effective_size"]]
        if not self.kept.all():
            sizes = sizes.assign(if_restricted=self.arms["effective_size_kept"])
        by_arm = sizes.round().astype(int).join(self.spread)
        ranking = find_largest_features(self.balance["after"], self.balance["column"])
        balance = self.balance.iloc[ranking[:_MAX_TABLE_ROWS]][["before", "after"]]
        return "\n\n".join(
            [
                wrap_text(self._describe_overlap()),
                wrap_text(self._describe_balance(ranking)),
                wrap_text(
                    "Each arm's subjects, how many they count as once weighted, and "
                    "the spread of its probability over all subjects:"
                ),
                by_arm.to_string(float_format="{:.3f}".format, index_names=False),
                "The largest standardized differences between arms that remain:",
                balance.to_string(float_format="{:.2f}".format, index_names=False),
                wrap_text("Balance in X says nothing about confounders that X lacks."),
            ]
        )

    def __repr__(self) -> str:
        return self.summary()

    def _format_share(self, mask: pd.Series) -> str:
        share = format_percent(np.average(mask, weights=self.sample_weight))
        return share if self.sample_weight is None else f"{share} by sample_weight"

    def _describe_overlap(self) -> str:
        n_poor, n_all = int((~self.kept).sum()), self.arms["n"].sum()
        if not n_poor:
            return (
                f"All {n_all:,} subjects have overlap: by these propensities, each had "
                "a fair chance of every arm."
            )
        return (
            f"Overlap is poor for {n_poor:,} of {n_all:,} subjects "
            f"({self._format_share(~self.kept)}). {self._exclusion_text} Nothing has "
            "been clipped or dropped; restrict(X, y) leaves them out."
        )

    def _describe_balance(self, ranking: list[int]) -> str:
        after = self.balance["after"].iloc[ranking]
        prefix = (
            "The largest standardized difference between arms is "
            f"{self.balance['before'].max():.2f} before weighting and "
            f"{after.iloc[0]:.2f} after ({after.index[0]})."
        )
        n_unbalanced = int((after > BALANCE_THRESHOLD).sum())
        if not n_unbalanced:
            return f"{prefix} All are then within the customary {BALANCE_THRESHOLD}."
        standard_error = np.sqrt((1 / self.arms["effective_size"].nsmallest(2)).sum())
        conclusion = (
            "chance can explain that."
            if after.iloc[0] < 3 * standard_error
            else "that is more than chance. Try another model of the propensity"
            + ("." if self.kept.all() else ", or restrict the subjects.")
        )
        return (
            f"{prefix} It stays above {BALANCE_THRESHOLD} in "
            f"{format_count(n_unbalanced, 'column')}. With a standard error of about "
            f"{standard_error:.2f}, {conclusion}"
        )
