"""Plain data for a result: all that its text, HTML and plot may show."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

# Disclosure control: means and categories of fewer subjects are suppressed.
MIN_CELL_SIZE = 5
RATIO_COLUMNS = ["risk_ratio", "risk_ratio_ci_low", "risk_ratio_ci_high"]


class Outlier(NamedTuple):
    """A row that dominates an outcome's variance; `label` is from the index of X."""

    position: int
    label: str
    outcome: float


class OutlierCheck(NamedTuple):
    """The conclusions of the same comparison without an outlier."""

    outlier: Outlier
    best_arm: Any
    p_value: float | None
    is_significant: bool


class ObservationView(NamedTuple):
    """An incomplete outcome's counts by arm; `estimand` is None if it is missing."""

    table: pd.DataFrame
    estimand: str | None = None
    horizon: str = ""
    uses_covariates: bool = True  # whether a nuisance model does


class StudyView(NamedTuple):
    """What distinguishes a study from a complete, unweighted and unstratified one."""

    observation: ObservationView | None = None
    n_strata: int | None = None
    effective_size: float | None = None  # Kish's, if the sampling weights vary


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SampleView:
    """The outcome and the subjects, which every analysis describes alike."""

    name: str
    lower_is_better: bool
    n_subjects: int
    study: StudyView


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HeterogeneityView(SampleView):
    """The tables of `HeterogeneityResult`; an effect is a difference in `measure`."""

    p_value: float
    best_arm_p_value: float
    average_effects: pd.DataFrame
    prognosis_groups: pd.DataFrame
    calibration: pd.DataFrame
    gates: pd.DataFrame
    rate: pd.DataFrame
    toc: pd.DataFrame
    modifiers: pd.DataFrame
    reference: Any
    measure: str
    has_min_benefit: bool
    significance_level: float
    cautions: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OutcomeView(SampleView):
    """The comparison on one outcome.

    `table` is the result's, but always has ``value``, ``ci_low``, ``ci_high`` and
    ``gain``. All four are cross-fitted, or if `p_value` is None, from the jackknife.
    With `min_benefit` it also has ``net_value``, and ``gain`` is net. It is against
    `reference`; the verdict is about the added column ``gain_over_best_arm``.
    """

    is_multi_stage: bool
    n_groups: int | None
    population: str | None
    min_benefit: dict[Any, float] | None
    table: pd.DataFrame
    decimals: int
    weights: pd.DataFrame | None
    p_value: float | None  # Holm-adjusted if the view has several outcomes
    is_significant: bool
    shows_rule: bool  # significant, and a personalized rule ranks first
    best_arm: Any
    best_fixed: str  # the row of best_arm
    reference: str  # the row that gains are against
    tied_names: tuple[str, ...]  # the first row, and those not significantly worse
    simplest_name: str | None  # of tied_names
    detectable_gain: float | None
    tied_arms: tuple[Any, ...]  # not significantly worse than best_arm
    outlier_check: OutlierCheck | None
    best_personalized: str
    arm_shares: dict[Any, float]  # under best_personalized, at the first stage
    is_constant_rule: bool  # whether best_personalized equals best_arm
    # From the result's record, if it has one.
    is_binary: bool
    degrees_of_freedom: float
    unbalanced_columns: tuple[Any, ...]
    alternative: str | None  # the interpretable alternative to a black box


@dataclass(frozen=True)
class ComparisonView:
    """The comparisons on all outcomes, and the settings that they share."""

    outcomes: list[OutcomeView]
    composites: tuple[str, ...] = ()
    best_composite: str | None = None  # None also if every composite rule failed
    failures: dict[str, str] = field(default_factory=dict)
    # From the result's record, if it has one.
    omits_outcomes: bool = False
    n_repeats: int | None = None
    n_folds: int | None = None
    seed: int | None = None
    versions: dict[str, str] | None = None


class FlowChart(NamedTuple):
    """One decision point of a rule. `steps` is None for a black box."""

    stage: int | None
    options: tuple[Any, ...]
    steps: list[dict[str, Any]] | None
    notes: list[str]


@dataclass(frozen=True, eq=False)
class RecipientSummary:
    """Covariate summaries by recommended arm.

    Attributes
    ----------
    sizes : Series
        The number of subjects, by recommended arm.
    means : DataFrame
        By feature (``age``, ``sex=male``, ``bmi (missing)``) and recommended arm: the
        mean or share, or NaN if it is of under five subjects. Dates are in days.
    features : DataFrame
        By feature: its ``column``, its ``kind`` ("shares", "numbers", "dates" or
        "durations"), its ``overall`` mean unless an arm's is suppressed, its standard
        deviation ``spread``, and the largest standardized ``difference`` between arms.
    left_out : list
        The columns that have no summary, such as free text.
    shares : Series
        Each recommended arm's share. Like the means, it has any sampling weights.
    """

    sizes: pd.Series
    means: pd.DataFrame
    features: pd.DataFrame
    left_out: list[Any]
    shares: pd.Series


class RuleView(NamedTuple):
    """A fitted rule's flow charts (none for a black box) and recipients by stage."""

    charts: list[FlowChart]
    recipients: list[RecipientSummary]
