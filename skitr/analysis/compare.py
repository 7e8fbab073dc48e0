"""`compare_rules`: input validation, and evaluation of the candidates."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from skitr.analysis.assembly import OutcomeEvaluation, build_result
from skitr.analysis.libraries import candidate_rules
from skitr.analysis.multi_outcome import MultiOutcomeComparison
from skitr.analysis.outliers import add_outlier_checks
from skitr.analysis.result import RuleComparison
from skitr.analysis.row_alignment import align_with_all_rows
from skitr.composite.outcomes import parse_outcomes
from skitr.composite.rule import CompositeRule
from skitr.data.checks.leakage import parse_training_target
from skitr.data.checks.positivity import check_positivity
from skitr.data.columns import ColumnParser
from skitr.data.multi_stage_data import MultiStageData, unpack_target
from skitr.data.outcomes.identification import check_outcomes_identified
from skitr.data.study_data import StudyData
from skitr.data.target import (
    check_target,
    get_outcome_names,
    get_sample_weight,
    is_stage_target,
    select_outcome,
)
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import omit_zero_weight_rows
from skitr.evaluation.candidates import METHODS, MIN_UNITS_FOR_TEN_FOLDS, Candidates
from skitr.evaluation.comparison import Comparator, make_comparators
from skitr.evaluation.function_rule import as_rule
from skitr.nuisance.evaluation_set import EvaluationSet
from skitr.resampling.failures import FailureLog
from skitr.resampling.folds import N_FOLDS, Folds, make_k_fold
from skitr.resampling.splitters import make_cv_folds
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.rules.arguments import get_scoring_target
from skitr.rules.budget.rule import has_budget
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.rules.q_learner import QLearner
from skitr.utils.dataframes import as_table
from skitr.utils.fitting import draw_seed
from skitr.utils.labels import find_label_index
from skitr.utils.messages import (
    annotate_errors,
    check_choice,
    check_count,
    format_values,
)
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, Seed, Table, Target

_MAX_ROWS_FOR_TEN_FOLDS = 1_000


def compare_rules(
    X: Any,
    y: Any,
    rules: Mapping[str, Estimator | Callable[[Any], Any]] | None = None,
    *,
    reference: Any = None,
    method: str = "crossfit",
    cv: Any = None,
    n_repeats: int | None = None,
    outcome_model: Estimator | None = None,
    shortcuts: bool = True,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> RuleComparison | MultiOutcomeComparison:
    """Find out whether personalizing beats the best single arm, and with which rule.

    Each rule is learned on most of the subjects and scored on the rest, over
    repeated splits, with doubly robust (AIPW) scores. The test and the intervals adjust
    for selecting the best of several rules.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Covariates known before treatment.
    y : target of shape (n_samples,)
        From `make_target`. With several outcomes there is a comparison for each: of
        the rules, learned on that outcome, and of any `CompositeRule` among them,
        learned on all. ``CompositeRule()`` is added if there is none. With a target
        from `make_stage_target`, X is the whole table, each rule is a
        `MultiStageRule`, and the fixed sequences replace the arms.
    rules : mapping of str to rule, Pipeline or function, default=None
        None means ``candidate_rules("default")``. The fixed arms are always added,
        as ``"always <arm>"``. With stages, each default rule is used at every stage.
        With one stage, a function takes some rows of X and returns an arm for each;
        it must not have been chosen from these outcomes.
        A `BudgetedRule` raises an error: `cross_validate_gain` compares at equal spend.
    reference : label or str, default=None
        The arm, or the name of a rule or fixed sequence, that the table's gains are
        against, such as the standard of care. None means the best single arm. It does
        not affect the ranking or `p_value`.
    method : {"crossfit", "jackknife"}, default="crossfit"
        "jackknife" adds each rule's leave-one-out value and its paired Z-test against
        `reference` to the table, and ranks by that value. Summaries still quote the
        cross-fitted value, to which the intervals and the test belong.
    cv : int, splitter or iterable of (train, test), default=None
        The number of folds in each of the `n_repeats` splits, or the splits themselves.
        Each repeat must test every row once, train on all the others, and keep groups
        whole; the splits must not depend on the outcomes. A single repeat, or over 10
        folds, widens the intervals and lowers the power.
    n_repeats : int, default=None
        The number of random five-fold splits, at least 2. With "jackknife" it may
        be 0, which computes the jackknife alone and leaves `p_value` None. None means
        2 above 1,000 rows. Up to that size it means three ten-fold splits, which have
        more power, or five five-fold ones with under 30 subjects or groups.
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The nuisance model, shared by all rules, that reduces their variance. In a
        randomized trial a poor one costs precision, but adds no bias. None means
        ``QLearner()``, or with stages, where each regime needs its own fits,
        ``QLearner("linear")``.
    shortcuts : bool, default=True
        For "jackknife", as in `JackknifeValueScorer`.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, the test, and any part of a rule that has no seed of its
        own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    result : RuleComparison, or MultiOutcomeComparison for several outcomes
        With `summary()`, `table`, `p_value` and the fitted `recommended_rule`.

    Warns
    -----
    FitFailedWarning
        For each rule that raises. It is left out, and listed in `failures`. The error
        propagates if no rule remains, or from `outcome_model` or `reference`.

    Examples
    --------
    >>> from skitr import QLearner, compare_rules
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 200)
    >>> result = compare_rules(trial.X, trial.y, {"smooth": QLearner()}, n_repeats=2)
    >>> result.best_name, result.best_arm, result.p_value < 0.05
    ('smooth', 0, True)
    """
    check_choice("method", method, METHODS)
    if n_repeats is not None and not (method == "jackknife" and n_repeats == 0):
        check_count("n_repeats (or 0 with method='jackknife')", n_repeats, 2)
    _check_cv(cv, n_repeats)
    # The outlier check iterates over the splits again.
    X, cv = as_table(X), list(cv) if isinstance(cv, Iterator) else cv
    run_comparison = partial(
        _run_comparison,
        rules=rules,
        reference=reference,
        outcome_model=outcome_model,
        use_jackknife=method == "jackknife",
        n_repeats=n_repeats,
        shortcuts=shortcuts,
        seed=draw_seed(random_state),
        workers=Workers(n_jobs, verbose),
    )
    with omit_zero_weight_rows(X, y) as used:
        # A subset of a target can lack the follow-up that make_target verified.
        check_outcomes_identified(check_target(used[1]))
        inputs = *used, restrict_explicit_splits(cv, get_sample_weight(y))
        result = add_outlier_checks(run_comparison(*inputs), *inputs, run_comparison)
    result = align_with_all_rows(result, X, y)
    for name, message in result.failures.items():
        warnings.warn(
            f"The rule {name!r} failed, and was left out of the comparison. {message}",
            FitFailedWarning,
            stacklevel=2,
        )
    return result


def _run_comparison(
    X: Table,
    y: Target,
    cv: Any,
    *,
    rules: Mapping[str, Any] | None,
    reference: Any,
    outcome_model: Estimator | None,
    use_jackknife: bool,
    n_repeats: int | None,
    shortcuts: bool,
    seed: int,
    workers: Workers,
) -> RuleComparison | MultiOutcomeComparison:
    names = get_outcome_names(check_target(y))
    # Rules learn from the observed `targets`, and are scored on the `studies`.
    X, y, complete = EvaluationSet.from_rows(X, y, workers)
    unpack_study = unpack_target if is_stage_target(y) else parse_training_target
    targets = _split_outcomes(y)
    studies = [unpack_study(target, X) for target in _split_outcomes(complete)]
    data = studies[0]
    n_folds, n_repeats = _resolve_splits(n_repeats, data)
    folds = None if cv is None else _make_user_folds(cv, n_repeats, X, y, data, seed)
    if folds is not None:
        n_folds, n_repeats = int(folds.assignments.max()) + 1, len(folds.assignments)
    comparators = make_comparators(data)
    if rules is not None:
        _check_rule_names(rules, list(comparators))
    rules, outcome_model = _resolve_models(rules, outcome_model, n_repeats, X, data)

    composite_rules: dict[str, Estimator] = {}
    if len(names) > 1:
        parse_outcomes(complete).check_columns_distinct()
        rules, composite_rules = _split_rules(rules, complete)
    reference = _resolve_reference(reference, [*rules, *composite_rules], comparators)
    failures = FailureLog(k for k in [*rules, *composite_rules] if k != reference)
    make_candidates = partial(
        Candidates,
        seed=seed,
        workers=workers,
        failures=failures,
        n_folds=n_folds,
        cv=folds,
    )
    composites = make_candidates(composite_rules, X, y, data)
    by_outcome = [
        make_candidates(rules, X, *pair) for pair in zip(targets, studies, strict=True)
    ]
    # A composite rule is the same for every outcome, so it is evaluated only once.
    fitted = {name: composites.refit_candidate(name) for name in composites.rules}
    composite_arms, composite_jackknives = {}, {}
    if composites.rules and n_repeats:
        composite_arms = composites.cross_fit_arms(n_repeats)
    if composites.rules and use_jackknife:
        composite_jackknives = composites.run_jackknife(shortcuts=shortcuts)

    fixed, evaluations = [each.recommended for each in comparators.values()], []
    for candidates in by_outcome:
        values, jackknives = None, {}
        if n_repeats:
            values = candidates.estimate_values(
                outcome_model, n_repeats, fixed, list(composite_arms.values())
            )
        evaluated = [*candidates.rules, *composite_arms]
        if use_jackknife:
            jackknives = candidates.run_jackknife(shortcuts=shortcuts)
            jackknives |= composite_jackknives
        evaluations.append(
            OutcomeEvaluation(
                candidates, comparators, evaluated, values, jackknives, reference
            )
        )
    return build_result(evaluations, fitted, n_repeats)


def _resolve_splits(n_repeats: int | None, data: StudyData) -> tuple[int, int]:
    """Return the numbers of folds and of repeats, with the defaults for None."""
    if n_repeats is not None:
        return N_FOLDS, n_repeats
    if len(data) > _MAX_ROWS_FOR_TEN_FOLDS:
        return N_FOLDS, 2
    # Ten folds of few units hardly differ between repeats, which hides instability.
    return (10, 3) if data.n_units >= MIN_UNITS_FOR_TEN_FOLDS else (N_FOLDS, 5)


def _check_cv(cv: Any, n_repeats: int | None) -> None:
    if cv is not None and n_repeats == 0:
        raise ValueError(
            "n_repeats=0 runs only the jackknife, which has no cv. Omit one."
        )
    if isinstance(cv, Integral | float | str):
        check_count("cv, unless it is a splitter,", cv, 2)
    elif cv is not None and n_repeats is not None:
        raise ValueError(
            f"n_repeats={n_repeats} conflicts with a cv that defines the splits. Omit "
            f"it, and repeat the splitter, as in cv=ArmKFold(5, n_repeats={n_repeats})."
        )


def _make_user_folds(
    cv: Any, n_repeats: int, X: Table, y: Target, data: StudyData, seed: int
) -> Folds:
    """Split once, so that all outcomes share the folds of an unseeded splitter."""
    if isinstance(cv, Integral):
        return make_k_fold(data, seed, n_folds=int(cv), n_repeats=n_repeats)
    return make_cv_folds(cv, X, y, data, seed)


def _resolve_reference(
    reference: Any, names: list[str], comparators: Mapping[str, Comparator]
) -> str | None:
    """Return the name of the table's row for a rule's name or an arm's label."""
    if reference is None:
        return None
    rows, labels = [*names, *comparators], [c.label for c in comparators.values()]
    matches = []
    if np.ndim(reference) == 0:
        matches = [name for name in rows if name == reference]
        if (index := find_label_index(labels, reference)) >= 0:
            matches.append(list(comparators)[index])
    if not matches:
        raise ValueError(
            f"reference must be one of the arms {format_values(labels)} or the name of "
            f"one of the rules {format_values(names)}; got {reference!r}."
        )
    if len(matches) > 1:
        raise ValueError(
            f"reference={reference!r} is both a rule and an arm. Rename the rule, or "
            f"pass {matches[1]!r} for the arm."
        )
    return matches[0]


def _split_outcomes(y: Target) -> list[Target]:
    names = get_outcome_names(y)
    return [select_outcome(y, name) for name in names] if len(names) > 1 else [y]


def _resolve_models(
    rules: Mapping[str, Any] | None,
    outcome_model: Estimator | None,
    n_repeats: int,
    X: Table,
    data: TreatmentData | MultiStageData,
) -> tuple[Mapping[str, Estimator], Estimator]:
    """Return the rules and the outcome model, with the design's defaults for None."""
    if isinstance(data, MultiStageData):
        if rules is None:
            _check_default_model_input(data.extract_histories(X)[-1])
            rules = {k: MultiStageRule(rule) for k, rule in candidate_rules().items()}
        return rules, QLearner("linear") if outcome_model is None else outcome_model
    if rules is None or (n_repeats and outcome_model is None):
        _check_default_model_input(X)
    check_positivity(X, data)
    rules = {name: as_rule(rule) for name, rule in (rules or candidate_rules()).items()}
    return rules, QLearner() if outcome_model is None else outcome_model


def _check_default_model_input(X: Table) -> None:
    """Validate X on all rows, so that an invalid column does not fail in a fold."""
    with annotate_errors("skitr's default models (see rules= and outcome_model=)"):
        ColumnParser(X).parse_table(X)


def _split_rules(
    rules: Mapping[str, Estimator], y: Target
) -> tuple[dict[str, Estimator], dict[str, Estimator]]:
    """Separate single-outcome from composite rules, adding a default composite."""
    single = {k: rule for k, rule in rules.items() if get_scoring_target(rule, y) is y}
    composites = {name: rule for name, rule in rules.items() if name not in single}
    if not composites and "composite" in single:
        raise ValueError(
            "Rename the rule 'composite': it is learned on one outcome, and that name "
            "is reserved for the CompositeRule that is added."
        )
    return single, composites or {"composite": CompositeRule()}


def _check_rule_names(rules: Any, fixed: list[str]) -> None:
    if not isinstance(rules, Mapping) or not rules:
        raise ValueError(
            "rules must map names to one or more rules, as in {'mine': QLearner()} or "
            f"candidate_rules('default'); got {rules!r}."
        )
    if invalid := [key for key in rules if key in fixed or not isinstance(key, str)]:
        raise ValueError(
            f"Rename the rules {format_values(invalid)}. Names must be strings, and "
            f"the fixed arms are added automatically as {format_values(fixed)}."
        )
    if budgeted := [name for name, rule in rules.items() if has_budget(rule)]:
        raise ValueError(
            f"The rules {format_values(budgeted)} have a budget, but compare_rules "
            "ranks by outcome alone, so its best arm could exceed the budget. Use "
            "curve = cross_validate_gain(rule, X, y), which compares at equal spend: "
            "curve.compare_with_baseline(budget) tests targeting against the baseline, "
            "and curve.compare(other_curve, budget) tests two rules."
        )
