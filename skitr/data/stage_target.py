"""The target of a multi-stage study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.arm_order import check_arm_order
from skitr.data.arms import merge_arm_labels, parse_group_labels
from skitr.data.checks.alignment import compute_dense_ranks
from skitr.data.checks.temporal_leakage import (
    build_histories,
    check_no_temporal_leakage,
)
from skitr.data.outcomes.survival import SurvivalOutcome
from skitr.data.row_identity import make_identity_fields
from skitr.data.stage_design import NO_ARM, Decision, Stage
from skitr.data.stage_parsing import parse_decision
from skitr.data.stage_propensity import parse_stage_propensity
from skitr.data.target import pack_fields, parse_directions
from skitr.utils.dataframes import as_table, is_frame
from skitr.utils.labels import factorize_labels
from skitr.utils.magnitude import check_magnitude
from skitr.utils.messages import (
    annotate_errors,
    format_count,
    format_rows,
    format_values,
)
from skitr.utils.types import Target
from skitr.utils.validation import RowAligner, check_no_missing, parse_numbers

MAX_STAGES = 20


def make_stage_target(
    data: Any,
    stages: Sequence[Stage],
    *,
    propensity: Any,
    groups: Any = None,
    lower_is_better: bool = False,
) -> Target:
    """Pack a study with one or more stages into the `y` of a `MultiStageRule`.

    The target also stores the design: each stage's history columns and eligibility
    conditions. Pass the same table as X.

    Parameters
    ----------
    data : DataFrame, or mapping from name to column
        A row per subject, with every stage's covariates, arm and outcome.
    stages : list of Stage
        The decisions in their order, at most 20.
    propensity : "randomized", or a list with an entry per stage
        Each entry takes a form that `make_target` takes, and gives the probability
        of each arm given the history. It applies within each set of available arms:
        "randomized" is the arm proportions there, and other forms must sum to 1 over
        those arms. A subject with fewer than two available arms has probability 1.
    groups : column name or array-like of shape (n_samples,), default=None
        Clusters, as in `make_target`.
    lower_is_better : bool, default=False
        The direction of all the stages' outcomes.

    Returns
    -------
    y : structured ndarray of shape (n_samples,)
        Among its fields are ``outcome`` (the sum over the stages) and ``propensity``
        (the product), and ``stage_outcome`` and ``stage_propensity``, with a column
        per stage.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import Stage, make_stage_target
    >>> data = pd.DataFrame(
    ...     {
    ...         "first": ["drug", "drug", "therapy", "therapy"],
    ...         "responded": [True, False, False, False],
    ...         "second": [None, "switch", "switch", "combine"],
    ...         "score": [9.0, 4.0, 6.0, 7.0],
    ...     }
    ... )
    >>> eligible = dict.fromkeys(["switch", "combine"], {"responded": False})
    >>> stages = [
    ...     Stage("first"),
    ...     Stage(
    ...         "second", covariates=["responded"], outcome="score", available=eligible
    ...     ),
    ... ]
    >>> y = make_stage_target(data, stages, propensity="randomized")
    >>> y["stage_propensity"][:, 1].round(2)
    array([1.  , 0.67, 0.67, 0.33])
    """
    histories = build_histories(_validate_stages(stages))
    propensities = _split_by_stage(propensity, len(stages))
    if not isinstance(lower_is_better, bool | np.bool_):
        raise ValueError(
            "lower_is_better must be True or False, because the stages' outcomes are "
            f"summed; got {lower_is_better!r}. Negate any with the other direction."
        )
    aligner = RowAligner()
    names = [*histories[-1], stages[-1].treatment, stages[-1].outcome]
    frame = _select_columns(data, names, aligner)
    for stage in stages:
        frame[stage.treatment] = merge_arm_labels(frame[stage.treatment])
    fields: dict[str, Any] = {}
    if groups is not None:
        if isinstance(groups, str):
            groups = _select_columns(data, [groups], aligner)[groups].to_numpy()
        fields["group"] = parse_group_labels(groups, aligner)
    codes = factorize_labels(fields["group"])[1] if fields else None
    outcomes = np.column_stack([_parse_outcome(frame, stage) for stage in stages])
    check_no_temporal_leakage(frame, stages, outcomes.sum(axis=1))

    ranks = compute_dense_ranks(frame[histories[-1]])
    design: list[Decision] = []
    by_stage = []
    for stage, history, entry in zip(stages, histories, propensities, strict=True):
        decision = parse_decision(frame, stage, len(design) + 1, history)
        design.append(decision)
        masks = decision.compute_masks(frame)
        arm = decision.parse_received_arms(frame, masks)
        with annotate_errors(f"stage {decision.number}"):
            check_arm_order(data[stage.treatment], decision.arms, propensity=entry)
            # Each history is a prefix of the last one.
            matrix, records = parse_stage_propensity(
                entry,
                design,
                frame,
                masks,
                arm,
                codes,
                aligner,
                ranks[:, : len(history)],
            )
        probability = np.where(arm == NO_ARM, 1, matrix[np.arange(len(arm)), arm])
        by_stage.append((masks, arm, probability, matrix, records))
    masks, arm, probability, matrix, records = map(
        np.column_stack, zip(*by_stage, strict=True)
    )
    name = " + ".join(str(s.outcome) for s in stages if s.outcome is not None)
    # Every row references the design, so that any subset of rows keeps it.
    reference = np.empty(1, dtype=object)
    reference[0] = tuple(design)
    return pack_fields(
        {
            "outcome": outcomes.sum(axis=1),
            "treatment": arm,
            "propensity": probability.prod(axis=1),
            "lower_is_better": parse_directions(lower_is_better, [name]),
            "stage_outcome": outcomes,
            "stage_propensity": probability,
            "available_arms_mask": masks,
            "stage_arm_propensity": matrix,
            "assignment": records,
            "ranks": ranks,
            "design": reference,
            **fields,
            **make_identity_fields(aligner.index, len(frame)),
        }
    )


def _validate_stages(stages: Any) -> Sequence[Stage]:
    if not (
        isinstance(stages, list | tuple)
        and 1 <= len(stages) <= MAX_STAGES
        and all(isinstance(stage, Stage) for stage in stages)
    ):
        raise ValueError(
            f"stages must be a list of 1 to {MAX_STAGES} Stage objects, as in "
            "[Stage('arm', covariates=['age'], outcome='score')]; got "
            f"{repr(stages)[:80]}."
        )
    for number, stage in enumerate(stages, 1):
        if not pd.api.types.is_list_like(stage.covariates, allow_sets=False):
            raise ValueError(
                f"The covariates of stage {number} must be a list of column names; got "
                f"{stage.covariates!r}."
            )
        _check_not_censored(stage.outcome)
        names = [stage.treatment, stage.outcome, *stage.covariates]
        if not all(map(pd.api.types.is_hashable, names)):
            raise ValueError(
                f"Stage {number} must give the names of its columns, as in "
                "Stage('arm', outcome='score'), not the columns themselves."
            )
    if stages[-1].outcome is None:
        raise ValueError(
            "The last stage has no outcome, so its arm can have no effect. Name "
            "the final outcome there, as in Stage(..., outcome='score')."
        )
    return stages


def _split_by_stage(propensity: Any, n_stages: int) -> list[Any]:
    is_list = isinstance(propensity, list | tuple)
    if is_list and len(propensity) == n_stages:
        return list(propensity)
    if not is_list and (isinstance(propensity, str) or n_stages == 1):
        return [propensity] * n_stages
    actual = f"a list of {len(propensity):,}" if is_list else type(propensity).__name__
    raise ValueError(
        "propensity must be 'randomized', or a list with an entry for each stage, as "
        f"in ['randomized', {{'switch': 0.5}}]. The study has "
        f"{format_count(n_stages, 'stage')}; got {actual}."
    )


def _select_columns(data: Any, names: list[Any], aligner: RowAligner) -> pd.DataFrame:
    if not (is_frame(data) or isinstance(data, Mapping)):
        raise TypeError(
            "data must be a frame with a row per subject and named columns; got "
            f"{type(data).__name__}. The call is make_stage_target(data, stages, ...)."
        )
    present = dict.fromkeys(as_table(data).columns if is_frame(data) else data)
    if missing := [name for name in names if name not in present]:
        raise ValueError(
            f"data has no columns named {format_values(missing)}. It has "
            f"{format_values(present)}."
        )
    for name in names:
        _check_not_censored(data[name])
    columns = {
        name: aligner.parse_column(f"column {name!r}", data[name]) for name in names
    }
    return pd.DataFrame({k: v.reset_index(drop=True) for k, v in columns.items()})


def _check_not_censored(outcome: Any) -> None:
    if isinstance(outcome, SurvivalOutcome):
        raise ValueError(
            "make_stage_target does not support a censored outcome (SurvivalOutcome). "
            "Use an outcome that is observed for every subject, or analyze one "
            "decision with make_target(SurvivalOutcome(...), treatment, ...)."
        )


def _parse_outcome(frame: pd.DataFrame, stage: Stage) -> Any:
    if stage.outcome is None:
        return np.zeros(len(frame))
    subject, column = f"The outcome {stage.outcome!r}", frame[stage.outcome]
    # The default hint, to drop these rows, would cause selection bias here.
    if (skipped := column.isna() & frame[stage.treatment].isna()).any():
        raise ValueError(
            f"{subject} is missing in {format_rows(skipped.to_numpy())} without an arm "
            "at that stage. These subjects count toward a regime's value too: give "
            "them their outcome, or 0 if nothing is added to their earlier ones."
        )
    hint = 'Only make_target, for one decision, supports missing="at_random".'
    check_no_missing(subject, column.isna(), hint)
    return check_magnitude(subject, parse_numbers(subject, column))
