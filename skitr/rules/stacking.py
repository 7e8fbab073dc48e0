"""The super learner for rules."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import ndtri
from sklearn.exceptions import FitFailedWarning

from skitr.data.regression_data import RegressionData
from skitr.data.target import get_sample_weight
from skitr.data.treatment_data import TreatmentData
from skitr.inference.distribution import divide_or_zero
from skitr.nuisance.evaluation_set import prepare_evaluation_set
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.regressors.super_learner.base import estimate_risks
from skitr.regressors.super_learner.weights import Combiner
from skitr.resampling.cross_fitting import annotate_estimator_errors
from skitr.resampling.failures import FailureLog
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.rules.arguments import check_is_rule
from skitr.rules.effect_rule import EffectRule
from skitr.rules.effects import predict_effects, predict_fold_effects
from skitr.rules.meta_learners.base import (
    make_nuisance_folds,
    make_nuisance_key,
    parse_outcome_model,
)
from skitr.rules.meta_learners.x_learner import XLearner
from skitr.rules.q_learner import QLearner
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.introspection import EffectPredictor, unwrap_estimator
from skitr.utils.named_members import BaseEnsemble
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import Estimator, FloatArray, Seed, Table, Target

_SIGNIFICANCE_LEVEL = 0.05


@register_block_shortcut
class StackedRule(BaseEnsemble, EffectRule):
    """Blend the effects of several rules, by convex weights: a super learner.

    The weights minimize the squared difference between the blend of the members'
    out-of-fold effects and the AIPW scores, over all pairs of arms. If ``QLearner()``
    is a member, another gets weight only if it improves on it in a 5% test. A member
    that raises an error gets a warning and weight 0.

    Parameters
    ----------
    rules : mapping or list of (str, rule), default=None
        The members: any rules, Pipelines or searches that `predict_effects` accepts.
        Their parameters are ``<name>__<parameter>``. None means `default_members`:
        ``QLearner()``, ``QLearner("linear")`` and ``XLearner("forest")``.
    outcome_model : QLearner, its estimator, or None, default=None
        The nuisance model of the AIPW scores. None means ``QLearner()``.
    cv : int, splitter, iterable of splits or None, default=None
        An integer is a number of folds that balance arms and strata, and keep groups
        whole. None means 5, or 2 past 20,000 rows.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and each part of a member that has no seed.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    weights_ : Series
        Each member's weight, by name. They sum to 1.
    risk_table_ : DataFrame
        By member: ``risk``, the out-of-fold loss; ``excess_risk``, that minus the
        lowest; the ``std_error`` of this difference; ``weight``; and ``failure``.
    rules_ : dict of str to rule
        The members that did not fail, fitted on all rows.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> from skitr import QLearner, StackedRule
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 400)
    >>> rules = {"constant": QLearner(DummyRegressor()), "linear": QLearner("linear")}
    >>> stack = StackedRule(rules, outcome_model="linear").fit(trial.X, trial.y)
    >>> stack.weights_.idxmax()
    'linear'
    """

    _members_parameter = "rules"
    _members_example = "[('linear', QLearner('linear'))]"

    def __init__(
        self,
        rules: Mapping[str, Estimator] | Sequence[tuple[str, Estimator]] | None = None,
        *,
        outcome_model: Estimator | str | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.rules = rules
        self.outcome_model = outcome_model
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @staticmethod
    def default_members() -> list[tuple[str, Estimator]]:
        """Return the default library as a new list, to extend or to trim."""
        return [
            ("q_learner", QLearner()),
            ("linear", QLearner("linear")),
            ("forest", XLearner("forest")),
        ]

    def _fit_all_rows(self, X: Table, y: Target, **options: Any) -> None:
        cv = restrict_explicit_splits(self.cv, get_sample_weight(y))
        # Members learn from the observed y, so no held-out outcome reaches them.
        with prepare_evaluation_set(X, y, self.verbose) as used:
            self._fit_single_stage(*used, cv=cv)
            # `score` takes its pseudo-outcomes from models of the training rows.
            self._complete_training_target(used.X, used.y)

    def _fit(self, X: Table, y: Target, data: TreatmentData, cv: Any = None) -> None:
        seed, workers = draw_seed(self.random_state), Workers(self.n_jobs, self.verbose)
        members = {
            name: _validate_member(name, member, seed)
            for name, member in self._parse_members().items()
        }
        model = parse_outcome_model(self.outcome_model, seed)
        folds = make_nuisance_folds(cv, X, y, data, seed)
        failures = FailureLog(members)
        rules = {
            name: partial(predict_fold_effects, member, data.arms[0])
            for name, member in members.items()
        }
        nuisance, result = cross_fit_nuisance(
            model, X, y, data, cv=folds, rules=rules, workers=workers, failures=failures
        )

        cache, self.rules_ = self._get_fit_cache(X, y), {}
        # A member with this outcome model and these folds need not cross-fit it again.
        cache.get_or_compute(make_nuisance_key(model, folds), lambda: nuisance)
        for name, member in failures.drop_failed(members).items():
            with (
                failures.capture_error(name),
                annotate_estimator_errors(name),
                workers.propagate_config(),
            ):
                self.rules_[name] = copy.copy(cache.fit(member))
        for name, message in failures.messages.items():
            warnings.warn(
                f"The member {name!r} failed, and gets weight 0. {message}",
                FitFailedWarning,
                stacklevel=5,
            )

        effects = {name: result.predictions[name].mean(axis=0) for name in self.rules_}
        # AIPW scores are so noisy that free weights would usually worsen the default.
        primary = next((k for k in effects if _is_default_learner(members[k])), None)
        with limit_blas_threads():
            scores = nuisance.compute_effect_scores(0)
            table = _weight_members(effects, scores, data, primary)
        table = table.reindex(pd.Index(members, name="member"))
        self.weights_ = table["weight"].fillna(0.0)
        reasons = [failures.messages.get(name, "") for name in members]
        self.risk_table_ = table.assign(weight=self.weights_, failure=reasons)

    def _predict_contrasts(self, X: Table) -> FloatArray:
        contrasts = np.zeros((len(X), len(self.arms_)))
        for name, weight in self.weights_.items():
            if weight:
                rule = self.rules_[name]
                contrasts += weight * predict_effects(rule, X, reference=self.arms_[0])
        return contrasts


def _validate_member(name: str, member: Estimator, seed: int) -> Estimator:
    check_is_rule(member, f"The member {name!r}")
    inner = unwrap_estimator(member, wrappers="unfitted").estimator
    # A wrapper's estimator=None means QLearner().
    if inner is not None and not isinstance(inner, EffectPredictor):
        raise TypeError(
            f"The member {name!r} must predict effects, as QLearner and DRLearner do; "
            f"got {member!r}. To choose among other rules, use compare_rules."
        )
    return clone_with_seed(member, seed)


def _is_default_learner(member: Estimator) -> bool:
    return type(member) is QLearner and member.estimator is None


def _weight_members(
    effects: dict[str, FloatArray],
    scores: FloatArray,
    data: TreatmentData,
    primary: str | None,
) -> pd.DataFrame:
    """Tabulate risks and weights, given arrays of shape (n_samples, n_arms)."""
    n_rows, n_contrasts = len(data), len(data.arms) - 1
    # In this orthogonal basis, a sum of squares is the mean over all pairs of arms.
    basis = helmert(n_contrasts + 1).T * np.sqrt(2 / n_contrasts)
    errors = np.stack([(each - scores) @ basis for each in effects.values()])
    rows = RegressionData(scores, scores, data.sample_weight, data.groups)
    losses = np.square(errors).sum(axis=2)
    risk = estimate_risks(losses, rows)[0]
    excess_risk, std_error = estimate_risks(losses - losses[risk.argmin()], rows)

    # The factor by which each member's z-score exceeds the critical value.
    evidence, index = np.full(len(effects), np.inf), 0
    if primary is not None and len(effects) > 1:
        index = list(effects).index(primary)
        evidence = _test_improvements(errors, index, rows)
    # The solver takes two outputs for class probabilities, so each contrast gets a row.
    weights = Combiner("convex").solve_weights(
        errors.reshape(len(effects), -1).T[:, :, None],
        np.zeros((n_rows * n_contrasts, 1)),
        data.relative_weights.repeat(n_contrasts),
        evidence >= 1,
    )
    # A nonnegative garrote: a barely significant member is likely overrated.
    retained = evidence.max() ** -2
    weights *= 1 - retained
    weights[index] += retained
    columns = {"risk": risk, "excess_risk": excess_risk, "std_error": std_error}
    return pd.DataFrame(columns | {"weight": weights}, index=list(effects))


def _test_improvements(
    errors: FloatArray, primary: int, rows: RegressionData
) -> FloatArray:
    """Return each member's z-score over the critical value, and 1 for `primary`.

    The test is a one-sided score test of weight 0 in a blend with `primary`, with
    Bonferroni's adjustment.
    """
    gradients = (errors[primary] * (errors - errors[primary])).sum(axis=2)
    slopes, std_errors = estimate_risks(gradients, rows)
    critical_value = ndtri(_SIGNIFICANCE_LEVEL / (len(errors) - 1))
    ratios = divide_or_zero(slopes, std_errors) / critical_value
    ratios[primary] = 1
    return np.asarray(ratios)
