"""Evaluation of several rules on the same splits, for searches and comparisons."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.multi_stage_data import MultiStageData
from skitr.data.study_data import StudyData
from skitr.evaluation.fixed_value import ValueEstimate, estimate_value
from skitr.evaluation.regime_scores import cross_fit_regime_scores
from skitr.evaluation.scoring_nuisance import cross_fit_scoring_nuisance
from skitr.evaluation.values import CrossFitValues
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.resampling.cross_fitting import annotate_estimator_errors, cross_fit
from skitr.resampling.failures import FailureLog
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import (
    N_FOLDS,
    Folds,
    check_can_be_split,
    check_cross_fit_memory,
    make_k_fold,
)
from skitr.resampling.leave_one_out import JackknifeResult, leave_one_out
from skitr.rules.arguments import check_is_rule
from skitr.rules.q_learner import validate_q_learner
from skitr.utils.fitting import clone_with_seed
from skitr.utils.isolation import is_built_in
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, IntArray, Table, Target

METHODS = ("crossfit", "jackknife")
MIN_UNITS_FOR_TEN_FOLDS = 30
# Rows train each other's rules, and the covariances of such pairs at most double the
# variance. This factor is calibrated by examples/benchmarks/contrasts.py.
_UNMEASURED_INSTABILITY_FACTOR = 1.5


class Candidates:
    """Named rules, validated and seeded, with the study that they are evaluated on.

    Every method omits the rules that `failures` has recorded. `cv` holds a user's
    folds, which replace the random splits into `n_folds`.
    """

    def __init__(
        self,
        rules: Mapping[str, Estimator],
        X: Table,
        y: Target,
        data: StudyData,
        *,
        seed: int,
        workers: Workers,
        failures: FailureLog | None = None,
        n_folds: int = N_FOLDS,
        cv: Folds | None = None,
    ) -> None:
        for name, rule in rules.items():
            check_is_rule(rule, f"The rule {name!r}")
        check_can_be_split(data)
        if not np.ptp(data.outcome):
            raise ValueError(
                f"The outcome is {data.outcome[0]:g} for everyone, so no rule can be "
                "better than another. Check the column given to make_target."
            )
        self._rules = {
            name: clone_with_seed(rule, seed) for name, rule in rules.items()
        }
        self.X, self.y, self.data = X, y, data
        self.seed, self.workers, self.n_folds = seed, workers, n_folds
        self.cv = cv
        self.failures = failures or FailureLog()
        self._fitted: dict[str, Estimator] = {}
        self._cache = FitCache(X, y)

    @property
    def rules(self) -> dict[str, Estimator]:
        """The unfitted rules that have not failed."""
        return self.failures.drop_failed(self._rules)

    def refit_candidate(self, name: str) -> Estimator | None:
        """Return the rule `name` fitted on all rows, or None if that fails."""
        if name not in self._fitted:
            with self.failures.capture_error(name), annotate_estimator_errors(name):
                self._fitted[name] = self.fit_rule(self._rules[name])
        return self._fitted.get(name)

    def fit_rule(self, rule: Estimator) -> Estimator:
        """Return a clone of a rule, fitted on all rows."""
        with self.workers.propagate_config():
            if not is_built_in(rule):
                return FitCache(self.X, self.y).fit(rule)
            # Refitting the copy leaves intact the rules that share the cached fit.
            return copy.copy(self._cache.fit(rule))

    def run_jackknife(self, *, shortcuts: bool) -> dict[str, JackknifeResult]:
        """Leave one row or group out of each rule."""
        jackknives = leave_one_out(
            self.rules,
            FitCache(self.X, self.y),
            self.data,
            seed=self.seed,
            workers=self.workers,
            shortcuts=shortcuts,
            failures=self.failures,
        )
        for name in jackknives:
            # A rule that no row is concordant with has no value.
            with self.failures.capture_error(name):
                estimate_jackknife_values(self.data, {name: jackknives[name]})
        return self.failures.drop_failed(jackknives)

    def cross_fit_arms(self, n_repeats: int) -> dict[Any, IntArray]:
        """Return each rule's out-of-fold arms, on the splits of `estimate_values`."""
        cv, X, y = self._make_folds(n_repeats), self.X, self.y
        result = cross_fit(
            self.rules,
            X,
            y,
            cv=cv,
            data=self.data,
            workers=self.workers,
            failures=self.failures,
        )
        return result.predictions

    def estimate_values(
        self,
        outcome_model: Estimator,
        n_repeats: int,
        fixed: Sequence[IntArray] = (),
        other_rules: Sequence[IntArray] = (),
    ) -> CrossFitValues:
        """Cross-fit the rules and `outcome_model`, and estimate AIPW values.

        `fixed` holds the arm indices of fixed rules to compare with. `other_rules`
        holds the `cross_fit_arms` of single-stage rules to append to these.
        """
        model = validate_q_learner(outcome_model, "outcome_model", self.seed)
        X, y, data, cv = self.X, self.y, self.data, self._make_folds(n_repeats)
        if isinstance(data, MultiStageData):
            nuisance = NuisanceEstimates(data)
            recommended, scores = cross_fit_regime_scores(
                self.rules,
                fixed,
                model,
                X,
                y,
                data,
                cv=cv,
                workers=self.workers,
                failures=self.failures,
            )
        else:
            nuisance, result = cross_fit_scoring_nuisance(
                model,
                next(iter(self.rules.values()), None),
                X,
                y,
                data,
                cv=cv,
                rules=self.rules,
                workers=self.workers,
                failures=self.failures,
            )
            recommended = [*result.predictions.values(), *other_rules]
            by_arm, rows = nuisance.compute_aipw_scores(), np.arange(len(data))
            scores = (by_arm[rows, arms] for arms in [*recommended, *fixed])
        distribution = ReferenceDistribution.from_data(data)
        estimates = [Estimate.from_scores(each, data, distribution) for each in scores]
        n_rules = len(recommended)
        factor = 1.0 if self.cv is None else select_variance_factor(self.cv, data)
        return CrossFitValues(
            [replace(each, variance_factor=factor) for each in estimates[:n_rules]],
            estimates[n_rules:],
            recommended,
            nuisance,
            self.n_folds,
        )

    def _make_folds(self, n_repeats: int) -> Folds:
        check_cross_fit_memory(self.data, n_repeats, len(self.rules))
        return self.cv or make_k_fold(
            self.data, self.seed, n_folds=self.n_folds, n_repeats=n_repeats
        )


def select_variance_factor(cv: Folds, data: StudyData) -> float:
    """Return 1 unless the repeats of `cv` are too similar to measure instability."""
    repeats = cv.assignments
    n_distinct = len({pd.factorize(folds)[0].tobytes() for folds in repeats})
    max_folds = 10 if data.n_units >= MIN_UNITS_FOR_TEN_FOLDS else N_FOLDS
    is_measured = n_distinct == len(repeats) > 1 and repeats.max() < max_folds
    return 1.0 if is_measured else _UNMEASURED_INSTABILITY_FACTOR


def estimate_jackknife_values(
    data: StudyData, jackknives: Mapping[str, JackknifeResult]
) -> list[ValueEstimate]:
    """Estimate the value of each rule's leave-one-out recommendations."""
    nuisance, estimates = NuisanceEstimates(data), []
    for name, jackknife in jackknives.items():
        with annotate_estimator_errors(name):
            estimates.append(estimate_value(nuisance, jackknife.recommended))
    return estimates
