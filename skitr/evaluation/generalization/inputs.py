"""Validation of X and y, and their conversion to a `DecisionProblem`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skitr.data.checks.leakage import check_outcome_not_in_X, parse_training_target
from skitr.data.checks.positivity import check_positivity
from skitr.data.clusters import parse_group_codes
from skitr.data.min_benefit import has_min_benefit
from skitr.data.target import (
    get_group_codes,
    get_outcome_names,
    is_stage_target,
    is_target,
)
from skitr.evaluation.generalization.classification import (
    ClassificationProblem,
    has_fractions,
)
from skitr.evaluation.generalization.problem import DecisionProblem
from skitr.evaluation.generalization.treatment import TreatmentProblem
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.resampling.folds import check_can_be_split
from skitr.rules.arguments import check_is_rule
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.dataframes import as_table, is_frame, to_pandas
from skitr.utils.labels import factorize_labels, parse_labels
from skitr.utils.messages import format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, Target
from skitr.utils.validation import RowAligner, check_same_length


def parse_classification_problem(X: Any, y: Any, groups: Any) -> DecisionProblem:
    """Validate covariates, class labels and groups."""
    aligner = RowAligner()
    aligner.check_indexes(X=X, y=y, groups=groups)
    X, column = as_table(X), aligner.parse_column("y", y)
    check_same_length("X", len(X), "y", len(column))
    labels, observed = factorize_labels(parse_labels("y", column))
    if has_fractions(labels):
        raise ValueError(
            f"y must contain class labels; got {format_values(labels)}. For the "
            "outcome of a treatment, build y with make_target."
        )
    codes = parse_group_codes(groups, len(X))
    if codes is not None and not codes.any():
        raise ValueError(
            "All rows are in one group, so no variance can be estimated. Omit groups= "
            "if the rows are independent."
        )
    return ClassificationProblem(X, labels, observed, codes)


def parse_training_problem(
    X: Any, y: Any, groups: Any, model: Estimator | None, seed: int, workers: Workers
) -> DecisionProblem:
    """Validate training data with class labels, or a target and its outcome model."""
    if not is_target(y):
        if model is not None:
            raise ValueError(
                "outcome_model is for treatment rules, but y contains class labels. "
                "Omit it, or build y with make_target."
            )
        problem = parse_classification_problem(X, y, groups)
        _check_training_labels(problem)
        return problem
    if is_stage_target(y):
        raise ValueError(
            "y must have a single stage, but comes from make_stage_target. Evaluate a "
            "MultiStageRule with compare_rules, or with fixed_interval on new rows."
        )
    if len(names := get_outcome_names(y)) > 1:
        raise ValueError(
            f"y has several outcomes ({format_values(names)}), but must have one. "
            "Build the target from one of them. Evaluate a CompositeRule with "
            "compare_rules, or with fixed_interval on new rows."
        )
    check_groups_in_target(y, groups)
    check_no_min_benefit(y)
    with prepare_evaluation_set(X, y, workers.verbose) as (X, y, complete_y):
        data = parse_training_target(complete_y, X)
        check_can_be_split(data)
        check_positivity(X, data)
    if data.normalized_weights is not None:
        raise ValueError(
            "y has unequal sample_weight, but this interval is derived for an "
            "unweighted sample. Use compare_rules or JackknifeValueScorer, or "
            "fixed_interval on new rows, which apply the weights."
        )
    if not np.ptp(data.outcome):
        raise ValueError(
            f"The outcome is {data.outcome[0]:g} in every row, so no rule can be "
            "learned. Check the column passed to make_target."
        )
    if model is not None:
        model = validate_q_learner(model, "outcome_model", seed)
    return TreatmentProblem(
        X, data.arms, data.arm, data.groups, y, data, model, seed, workers
    )


def _check_training_labels(problem: DecisionProblem) -> None:
    """Reject a single class, and leakage of the labels into X."""
    X, labels = problem.X, problem.labels
    if len(labels) < 2:
        raise ValueError(
            f"y is {format_values(labels)} in every row, but fitting a classifier "
            "requires two classes."
        )
    if labels.dtype.kind in "fiub":
        check_outcome_not_in_X(X, labels[problem.observed] * 1.0)
    elif is_frame(X):
        is_first = to_pandas(X).select_dtypes(exclude="number").isin(labels[:1])
        if is_first.size:
            check_outcome_not_in_X(is_first.astype(bool), (problem.observed == 0) * 1.0)


def check_groups_in_target(y: Target, groups: Any) -> None:
    """Reject `groups` that y does not contain, because rules receive only y."""
    if groups is not None and get_group_codes(y) is None:
        raise ValueError("With a target, pass groups= to make_target instead.")
    get_group_codes(y, groups)


def check_no_min_benefit(y: Target) -> None:
    """Reject `min_benefit`, because these results have no field for a net value."""
    if has_min_benefit(y):
        raise ValueError(
            "y has a min_benefit, which the generalization intervals and the learning "
            "curve do not support. Use evaluate_rule, JackknifeValueScorer or "
            "compare_rules, which report the net value, or build y without it."
        )


def check_estimator_type(estimator: Any, problem: DecisionProblem) -> None:
    """Require a rule for a target, and a classifier for class labels."""
    if isinstance(problem, TreatmentProblem):
        check_is_rule(estimator, "estimator")
    elif (
        isinstance(estimator, type)
        or not hasattr(estimator, "__sklearn_tags__")
        or not is_classifier(estimator)
    ):
        raise TypeError(
            "y contains class labels, so estimator must be a classifier, such as "
            f"LogisticRegression(); got {estimator!r}. For a treatment rule, build y "
            "with make_target."
        )
