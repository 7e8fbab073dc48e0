"""The target: outcome, treatment, propensity, groups and costs in one array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from skitr.data.arm_order import check_arm_order
from skitr.data.arms import (
    check_no_missing_marker,
    merge_arm_labels,
    parse_group_labels,
)
from skitr.data.assignment import make_assignment_records
from skitr.data.clusters import parse_group_codes
from skitr.data.cost import make_cost_fields, parse_cost
from skitr.data.min_benefit import parse_min_benefit
from skitr.data.outcomes.identification import check_outcomes_identified
from skitr.data.outcomes.observation import (
    check_same_mechanism,
    get_observation_records,
    pack_observation_records,
)
from skitr.data.outcomes.parsing import parse_missingness, parse_outcome_columns
from skitr.data.per_arm_inputs import to_arm_records
from skitr.data.propensity import parse_propensity
from skitr.data.row_identity import make_identity_fields
from skitr.data.strata import make_stratum_fields
from skitr.data.weight_parsing import check_arms_have_weight, parse_sample_weight
from skitr.utils.labels import factorize_labels, parse_labels
from skitr.utils.messages import check_choice, format_values
from skitr.utils.types import FloatArray, IntArray, Labels, Target
from skitr.utils.validation import RowAligner, describe_column

MAX_ARMS = 50
_FIELDS = {"outcome", "treatment", "propensity", "lower_is_better"}


def make_target(
    outcome: Any,
    treatment: Any,
    *,
    propensity: Any,
    groups: Any = None,
    strata: Any = None,
    lower_is_better: bool | str | Sequence[str] = False,
    cost: Any = None,
    min_benefit: Any = None,
    sample_weight: Any = None,
    missing: str = "raise",
    missingness_model: Any = None,
) -> Target:
    """Pack outcome, treatment and propensity into the `y` that skitr's rules take.

    Treatment and propensity are fields of `y`, so every scikit-learn splitter, search
    and scorer selects them with the rows.

    Parameters
    ----------
    outcome : array-like of shape (n_samples,), SurvivalOutcome, table or mapping
        Continuous, binary, counts, or a censored time. A table or a mapping from
        names to columns holds several outcomes; a mapping's may be censored.
    treatment : array-like of shape (n_samples,)
        The arm that each subject received: any labels, 2 to 50 arms.
    propensity : "randomized", mapping, table or ReceivedPropensity
        The probability of each arm given the covariates.

        - ``"randomized"``: the arm proportions of the whole sample, or of each stratum.
        - A mapping from arm to a probability or a column of probabilities. One arm
          may be omitted; it gets the remainder.
        - A table with a column per arm, matched by name. The columns of a plain
          array follow the sorted arms, like those of ``predict_proba``, and
          are an error if the treatment has categories in another order.
        - ``ReceivedPropensity(column)``: the probability of the arm received.
    groups : array-like of shape (n_samples,), default=None
        Clusters, such as sites or schools. skitr's splits keep each group whole, and
        standard errors are cluster-robust.
    strata : array-like of shape (n_samples,), or table, default=None
        Sites or strata within which subjects were randomized; a table's columns are
        crossed. Folds are balanced over them, and rules and estimates adjust for
        them, whether or not they are in X. Unlike `groups`, they are not clusters.
        With ``"randomized"``, each stratum needs every arm.
    lower_is_better : bool, or names of outcomes, default=False
        Values keep your units and sign. Scores, gains and test statistics are
        always higher-is-better.
    cost : mapping or table, default=None
        Each subject's cost under each arm, for `BudgetedRule` and gain curves:
        a mapping from every arm to a cost or a column of costs, or a table with a
        column per arm, as for `propensity`. Costs are known before treatment,
        nonnegative, and in any unit. They are never subtracted from the outcome.
    min_benefit : mapping, default=None
        By arm, the benefit in the outcome's units that the arm must exceed to be
        recommended, such as ``{"drug": 0.08}``: 0 or more, also where lower is better,
        and 0 for omitted arms. Rules, scores, gains and tests use the value net of it,
        and results have ``net_value`` beside ``value``. With several outcomes, pass
        ``{outcome: {arm: benefit}}``.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights, such as inverse inclusion probabilities. Rules and estimates
        refer to the weighted population, and so does `propensity`: ``"randomized"``
        takes the weighted arm proportions. The scale of the weights does not matter,
        and a row of weight 0 has no effect.
    missing : {"raise", "at_random"}, default="raise"
        ``"at_random"`` keeps rows whose outcome is missing, and assumes that
        missingness depends only on the arm and the covariates.
    missingness_model : classifier, default=None
        The nuisance model of whether an outcome is observed: a scikit-learn
        classifier with ``predict_proba``. The default uses the arm and covariates.

    Returns
    -------
    y : structured ndarray of shape (n_samples,)
        With the fields ``outcome``, ``treatment``, ``propensity`` (of the arm
        received), ``lower_is_better``, ``arm_propensity`` (NaN where unknown) and, if
        given, ``group``, ``cost`` and ``sample_weight``. ``arm_propensity`` and
        ``cost`` have a field per arm, and ``cost_varies`` flags the costs that differ
        by subject.
        With strata, ``stratum`` is the label and ``stratum_code`` a hash of it.
        ``row_number`` and ``row_label`` (from the pandas index) identify the row.
        ``min_benefit``, if given, has a field per outcome and arm.
        ``assignment`` lets skitr detect a subset that was selected by arm.
        A censored or missing ``outcome`` is NaN, and ``observation`` has the time and
        status of each incomplete outcome, by name.

    Examples
    --------
    >>> from skitr import make_target
    >>> y = make_target(
    ...     [4.0, 7.5, 6.0, 9.0],
    ...     ["diet", "diet", "diet", "exercise"],
    ...     propensity="randomized",
    ... )
    >>> y["propensity"]
    array([0.75, 0.75, 0.75, 0.25])
    """
    aligner = RowAligner()
    missingness = parse_missingness(missing, missingness_model)
    outcomes, records = parse_outcome_columns(outcome, aligner, missingness)
    arm_column = merge_arm_labels(aligner.parse_column("treatment", treatment))
    subject = describe_column("The treatment", arm_column)
    labels = parse_labels(subject, arm_column)
    arms, arm = factorize_labels(labels)
    _check_arms(subject, arms, arm)
    check_arm_order(treatment, arms, propensity=propensity, cost=cost)

    values = np.column_stack(list(outcomes.values()))
    weights = None
    if sample_weight is not None:
        weights = parse_sample_weight(sample_weight, aligner)
        check_arms_have_weight(arms, arm, weights)
    stratum_fields = make_stratum_fields(strata, aligner)
    stratum = stratum_fields.get("stratum")
    propensities = parse_propensity(propensity, arms, arm, aligner, weights, stratum)
    fields = {
        "outcome": values if len(outcomes) > 1 else values[:, 0],
        "treatment": labels,
        "propensity": propensities[np.arange(len(arm)), arm],
        "lower_is_better": parse_directions(lower_is_better, list(outcomes)),
        "arm_propensity": to_arm_records(propensities, arms),
        "observation": pack_observation_records(records),
        **stratum_fields,
    }
    codes = None
    if groups is not None:
        fields["group"] = parse_group_labels(groups, aligner)
        codes = factorize_labels(fields["group"])[1]
    fields["assignment"] = make_assignment_records(
        propensity, propensities, arms, arm, codes, weights, stratum
    )
    fields["sample_weight"] = weights
    if min_benefit is not None:
        fields["min_benefit"] = parse_min_benefit(min_benefit, arms, list(outcomes))
    if cost is not None:
        fields |= make_cost_fields(parse_cost(cost, arms, len(arm), aligner), arms)
    y = pack_fields(fields | make_identity_fields(aligner.index, len(arm)))
    check_outcomes_identified(y)
    return y


def _check_arms(subject: str, arms: Labels, arm: IntArray) -> None:
    if not len(arm):
        raise ValueError(
            f"{subject} has no rows (n_samples=0). Check how the table was read, and "
            "any step that dropped rows: dropna() without subset= may drop them all."
        )
    check_no_missing_marker(subject, arms, arm)
    if not 2 <= len(arms) <= MAX_ARMS:
        raise ValueError(
            f"The treatment must have 2 to {MAX_ARMS} arms, but it has {len(arms):,} "
            f"({format_values(arms)}) in n_samples={len(arm)}. Check that the call is "
            "make_target(outcome, treatment, ...), and discretize a continuous dose."
        )


def replace_outcome(
    y: Target,
    outcome: FloatArray,
    name: str,
    lower_is_better: bool = False,
    records: Target | None = None,
) -> Target:
    """Return a target with the same rows and design, and another single outcome.

    The outcome is fully observed, unless it has observation `records`.
    """
    return replace_fields(
        y,
        outcome=outcome,
        lower_is_better=parse_directions(lower_is_better, [name]),
        observation=pack_observation_records(
            {} if records is None else {name: records}
        ),
    )


def select_outcome(y: Target, name: str) -> Target:
    """Return a target with just one of the outcomes."""
    check_choice("The outcome", name, get_outcome_names(y))
    column = get_outcome_matrix(y)[:, get_outcome_names(y).index(name)]
    records = get_observation_records(y, name)
    return replace_outcome(y, column, name, y["lower_is_better"][name][0], records)


def get_outcome_matrix(y: Target) -> FloatArray:
    """Return the outcomes in the user's units, of shape (n_samples, n_outcomes)."""
    return np.array(y["outcome"]).reshape(len(y), -1)


def pack_fields(fields: dict[str, Any]) -> Target:
    """Join arrays with an entry per row into one structured array, omitting None."""
    fields = {name: field for name, field in fields.items() if field is not None}
    layout = [(name, field.dtype, field.shape[1:]) for name, field in fields.items()]
    target = np.empty(len(fields["outcome"]), dtype=layout)
    for name, field in fields.items():
        target[name] = field
    return target


def replace_fields(y: Target, /, **changes: Any) -> Target:
    """Return a copy of y with these fields replaced or added; None removes one."""
    return pack_fields({name: y[name] for name in y.dtype.names or ()} | changes)


def is_target(y: object) -> bool:
    """Return whether y came from `make_target`."""
    return isinstance(y, np.ndarray) and _FIELDS.issubset(y.dtype.names or ())


def check_target(y: Any) -> Target:
    """Return y if it is a target with rows, and raise otherwise."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. Build "
            "it with make_target(outcome, treatment, propensity=...)."
        )
    if not is_target(y):
        raise ValueError(
            f"y must contain the treatment, but it is a plain {type(y).__name__}. "
            "Build it with make_target(outcome, treatment, propensity=...)."
        )
    if y.ndim != 1 or not len(y):
        raise ValueError(f"y has shape {y.shape}; it needs one entry per subject.")
    directions = y["lower_is_better"]
    for name in get_outcome_names(y):
        if 0 < np.count_nonzero(directions[name]) < len(y):
            raise ValueError(
                f"y joins targets that differ in lower_is_better for {name!r}. Build "
                "them with the same direction, or join the tables and build one target."
            )
    check_same_mechanism(y)
    target: Target = y
    return target


def get_outcome_names(y: Target) -> tuple[str, ...]:
    """Return the names of the target's outcomes, in the order of its columns."""
    return y.dtype["lower_is_better"].names or ()


def get_sample_weight(y: Any) -> FloatArray | None:
    """Return a copy of the target's sampling weights, or None if it has none."""
    has_weights = is_target(y) and "sample_weight" in y.dtype.names
    return np.array(y["sample_weight"]) if has_weights else None


def get_group_codes(y: Target, groups: Any = None) -> IntArray | None:
    """Return the codes of the groups in y, or else of the `groups` argument."""
    codes = parse_group_codes(groups, len(y))
    if "group" not in (y.dtype.names or ()):
        return codes
    target_codes = factorize_labels(y["group"])[1]
    if codes is not None and not np.array_equal(codes, target_codes):
        raise ValueError(
            "groups differs from the groups inside y. Pass it to make_target only."
        )
    return target_codes


def get_outcome_signs(y: Target) -> FloatArray:
    """Return, per outcome, the sign that makes higher better."""
    return np.where(y["lower_is_better"][0].item(), -1.0, 1.0)


def parse_directions(lower_is_better: Any, names: list[str]) -> Target:
    """Return one record with a flag per outcome; its field names are the outcomes'."""
    if isinstance(lower_is_better, bool | np.bool_):
        lower = names if lower_is_better else []
    elif is_list_like(lower_is_better) and not isinstance(lower_is_better, Mapping):
        lower = list(lower_is_better)
    else:
        lower = [lower_is_better]
    if unknown := [name for name in lower if name not in names]:
        raise ValueError(
            f"lower_is_better must be True, False or names among the outcomes "
            f"({format_values(names)}); got {format_values(unknown)}."
        )
    flags = tuple(name in lower for name in names)
    return np.array([flags], dtype=[(name, bool) for name in names])


def is_stage_target(y: Any) -> bool:
    """Return whether y came from `make_stage_target`."""
    return is_target(y) and "design" in y.dtype.names
