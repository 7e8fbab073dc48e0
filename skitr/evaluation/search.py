"""Grid search over a rule's hyperparameters, by out-of-fold value."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from skitr.data.checks.positivity import screen_positivity
from skitr.data.study_data import StudyData
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.candidates import METHODS, Candidates, estimate_jackknife_values
from skitr.evaluation.wrapper import RuleWrapper
from skitr.inference.estimate import count_higher_scores
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import score_inner_rule
from skitr.resampling.shortcuts import (
    JackknifeJob,
    LeaveOneOutScores,
    rule_shortcuts,
    tune_per_fold,
)
from skitr.rules.arguments import check_is_rule
from skitr.rules.q_learner import QLearner
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_choice, check_count
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, Estimator, IntArray, Seed, Table, Target


class ValueSearchCV(RuleWrapper):
    """Select a rule's hyperparameters by out-of-fold value, with standard errors.

    All candidates are scored on the same splits, which are stratified by arm and keep
    groups whole. The best candidate's value has selection bias. The search is itself
    a rule, so for nested cross-validation pass it to `JackknifeValueScorer` or
    `compare_rules`.

    Parameters
    ----------
    estimator : rule, or a Pipeline that ends in one
        The rule to tune.
    param_grid : dict or list of dicts
        As for ``GridSearchCV``. Ties go to the earlier candidate.
    method : {"crossfit", "jackknife"}, default="crossfit"
        "crossfit" scores by the doubly robust (AIPW) value over repeated five-fold
        splits, which is more precise. "jackknife" scores by the leave-one-out Hájek
        estimate, which is faster where the rule has a closed form.
    n_repeats : int, default=5
        The number of five-fold splits, for "crossfit".
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The nuisance model, which reduces the variance of AIPW scores. None means
        ``QLearner("linear")``, which is fast.
    shortcuts : bool, default=True
        For "jackknife", as in `JackknifeValueScorer`.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the splits, and any part of `estimator` that has no seed of its own.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Attributes
    ----------
    cv_results_ : dict
        Ready for ``pandas.DataFrame``: ``params``, a ``param_<name>`` for each
        parameter, ``value`` (in the outcome's units and sign), ``std_error``,
        ``mean_test_score`` (higher is better) and ``rank_test_score``. If the target
        has a `min_benefit`, the score is that of the further column ``net_value``.
    best_estimator_ : rule
        The best candidate, fitted on all rows; `predict` uses it.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its ``mean_test_score``.
    best_index_ : int
        Its index in `cv_results_`.
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.

    Examples
    --------
    >>> from sklearn.kernel_ridge import KernelRidge
    >>> from skitr import QLearner, ValueSearchCV
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 300)
    >>> grid = {"estimator__kernel": ["linear", "poly"]}
    >>> search = ValueSearchCV(QLearner(KernelRidge()), grid).fit(trial.X, trial.y)
    >>> search.best_params_
    {'estimator__kernel': 'poly'}
    """

    _delegate_attribute = "best_estimator_"

    def __init__(
        self,
        estimator: Estimator,
        param_grid: Any,
        *,
        method: str = "crossfit",
        n_repeats: int = 5,
        outcome_model: Estimator | None = None,
        shortcuts: bool = True,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.method = method
        self.n_repeats = n_repeats
        self.outcome_model = outcome_model
        self.shortcuts = shortcuts
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, X: Table, y: Target, data: StudyData) -> None:
        screen_positivity(X, data)
        with Workers(verbose=self.verbose).propagate_config():
            self.best_estimator_ = FitCache(X, y).fit(self._select_rule(X, y, data))

    def _select_rule(self, X: Table, y: Target, data: StudyData) -> Estimator:
        """Score every candidate, and return the best one unfitted."""
        check_is_rule(self.estimator, "estimator")
        check_choice("method", self.method, METHODS)
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid is empty. Pass at least one candidate.")
        rules = {
            f"#{k} {params}": clone(self.estimator).set_params(
                **clone(params, safe=False)
            )
            for k, params in enumerate(grid)
        }
        seed, workers = draw_seed(self.random_state), Workers(self.n_jobs, self.verbose)
        candidates = Candidates(rules, X, y, data, seed=seed, workers=workers)
        value, std_error, net_value = np.transpose(self._estimate_values(candidates))
        score = data.sign * net_value

        n_better = count_higher_scores(score, data.tolerance)
        names = sorted({name for params in grid for name in params})
        self.cv_results_ = {
            "params": grid,
            **{
                f"param_{name}": [params.get(name) for params in grid] for name in names
            },
            "value": value,
            **({} if data.min_benefit is None else {"net_value": net_value}),
            "std_error": std_error,
            "mean_test_score": score,
            "rank_test_score": 1 + n_better,
        }
        self.best_index_ = int(n_better.argmin())
        self.best_params_ = grid[self.best_index_]
        self.best_score_ = float(score[self.best_index_])
        return list(candidates.rules.values())[self.best_index_]

    def _estimate_values(self, candidates: Candidates) -> list[tuple[float, ...]]:
        """Return each candidate's value, its standard error, and its net value."""
        data = candidates.data
        if self.method == "jackknife":
            jackknives = candidates.run_jackknife(shortcuts=self.shortcuts)
            estimates = estimate_jackknife_values(data, jackknives)
            return [(each.value, each.std_error, each.net_value) for each in estimates]
        check_count("n_repeats", self.n_repeats, 1)
        model = QLearner("linear") if self.outcome_model is None else self.outcome_model
        values = candidates.estimate_values(model, self.n_repeats)
        return [
            (data.sign * gross.value, gross.std_error, data.sign * net.value)
            for gross, net in zip(values.gross_estimates, values.learned, strict=True)
        ]


@rule_shortcuts.register(ValueSearchCV)
def _score_search(search: ValueSearchCV, job: JackknifeJob) -> LeaveOneOutScores | None:
    """Search without a row's fold, then jackknife the best candidate for that row."""
    return tune_per_fold(job, partial(_score_search_fold, search))


def _score_search_fold(
    search: ValueSearchCV, job: JackknifeJob, train: BoolArray, rows: IntArray
) -> LeaveOneOutScores:
    X, y = take_rows(job.X, train), job.y[train]
    data = TreatmentData.from_target(search._get_scoring_target(y))
    best_rule = clone(search)._select_rule(X, y, data)
    return score_inner_rule(best_rule, job.make_inner_job(job.X, rows))
