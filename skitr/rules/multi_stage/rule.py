"""MultiStageRule: the estimator of a dynamic treatment regime."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.divided_groups import flag_divided_groups, get_row_keys
from skitr.data.checks.unshuffled_folds import UnshuffledFoldScore, is_unshuffled_fold
from skitr.data.multi_stage_data import MultiStageData
from skitr.data.recommendations import predict_arm_indices, predict_regime_indices
from skitr.data.stage_design import NO_ARM, extract_history
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.ipw import compute_centered_ipw_score
from skitr.resampling.fit_cache import FitCacheMixin
from skitr.rules.arguments import check_is_rule
from skitr.rules.multi_stage.induction import fit_stage_rules
from skitr.rules.q_learner import QLearner
from skitr.utils.dataframes import as_table
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.isolation import isolate_input
from skitr.utils.messages import format_count, format_rows, format_values
from skitr.utils.metadata_routing import SampleWeightMixin
from skitr.utils.sklearn_bases import BaseEstimator
from skitr.utils.types import BoolArray, Estimator, FloatArray, IntArray, Labels, Seed
from skitr.utils.validation import validate_sample_weight


class MultiStageRule(FitCacheMixin, SampleWeightMixin, BaseEstimator):
    """A dynamic treatment regime: a rule for each stage, learned backward.

    The last stage's rule is learned first. Each earlier one is then learned on its
    own outcome plus an estimate of what the later rules would achieve, so that delayed
    effects count. Subjects with different options get separate clones of a stage's
    rule, and only available arms are recommended.

    Parameters
    ----------
    rules : rule, list of rules or None, default=None
        One rule for each stage, or one to use at all of them: any single-stage rule,
        or a Pipeline that ends in one. None means ``QLearner()``. The parameters of
        a list's rules are reachable as ``stage1__<name>``, ``stage2__<name>`` and so
        on, and those of a single rule as ``rules__<name>``.
    random_state : int, RandomState or None, default=0
        Seeds the folds, and any part of `rules` that has no seed of its own.

    Attributes
    ----------
    rules_ : dict of int to dict
        For each stage, from 1, the fitted rule for each tuple of options. It takes
        a pandas frame of the stage's history.
    arms_ : dict of int to ndarray
        Each stage's arms, sorted.
    outcome_mean_ : float
        The mean total outcome in training, on which `score` is centered.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import MultiStageRule, QLearner
    >>> from skitr.datasets import make_smart
    >>> trial = make_smart(600)
    >>> regime = MultiStageRule(QLearner("linear")).fit(trial.X, trial.y)
    >>> new = pd.DataFrame({"severity": [-0.9, 0.9], "anxiety": 0.0})
    >>> regime.predict(new, stage=1).tolist()
    ['drug', 'therapy']
    >>> later = new.assign(
    ...     first_arm=["drug", "therapy"],
    ...     early_gain=0.0,
    ...     responded=[False, True],
    ...     adherence=0.9,
    ... )
    >>> regime.predict(later, stage=2).tolist()
    ['combine', 'continue']
    """

    __metadata_request__predict: ClassVar[dict[str, bool]] = {"stage": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"stage": True}
    # Later columns need not be masked before calling `predict`.
    _reads_only_history = True

    def __init__(self, rules: Any = None, *, random_state: Seed = 0) -> None:
        self.rules = rules
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn each stage's rule, from the last to the first.

        Parameters
        ----------
        X : DataFrame
            The table that `y` was made from. Columns are found by name, and each
            stage reads only its own history.
        y : target of shape (n_samples,)
            From `make_stage_target`.
        sample_weight : None
            Not supported; any other value raises ValueError.

        Returns
        -------
        self : object
            The fitted regime.
        """
        vars(self).pop("outcome_mean_", None)
        self._check_sample_weight_support(sample_weight)
        X = as_table(X)
        data, seed = MultiStageData.from_target(y, X), draw_seed(self.random_state)
        rules = self._validate_rules(len(data.design), seed)
        self._fitted = fit_stage_rules(rules, self._get_fit_cache(X, y), data, seed)
        self._design, self._training_keys = data.design, get_row_keys(y)
        self.arms_ = {each.number: each.arms for each in data.design}
        self.rules_ = {
            each.number: {
                tuple(each.arms[each.get_arm_indices(mask)].tolist()): rule
                for mask, rule in fitted.items()
            }
            for each, fitted in zip(data.design, self._fitted, strict=True)
        }
        self.outcome_mean_ = float(data.outcome.mean())
        return self

    def predict(self, X: Any, stage: int | None = None) -> Labels:
        """Recommend an arm at one stage, from each subject's history so far.

        Parameters
        ----------
        X : DataFrame
            The covariates up to this stage, and the arms and outcomes of earlier
            stages. Later columns may be absent or hold anything.
        stage : int
            1 for the first. It may be left out if there is only one.

        Returns
        -------
        arms : ndarray of shape (n_samples,)
            The arm labels, and None where no arm is available.
        """
        index, X = self._parse_stage(stage), as_table(X)
        decision, best = self._design[index], np.full(len(X), NO_ARM)
        for rows, options, rule, history in self._iter_subsets(X, index):
            arms = decision.arms[options]
            best[rows] = options[
                0 if rule is None else predict_arm_indices(rule, history, arms)
            ]
        return decision.get_labels(best)

    def decision_function(self, X: Any, stage: int | None = None) -> FloatArray:
        """Score each arm at one stage; higher is better.

        Parameters
        ----------
        X : DataFrame
            As for `predict`.
        stage : int
            1 for the first. It may be left out if there is only one.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_arms)
            Columns in the order of ``arms_[stage]``. An arm that is not available
            scores minus infinity, and a subject's only option 0.
        """
        index, X = self._parse_stage(stage), as_table(X)
        scores = np.full((len(X), len(self._design[index].arms)), -np.inf)
        for rows, options, rule, history in self._iter_subsets(X, index):
            subset_scores = 0 if rule is None else rule.decision_function(history)
            scores[np.flatnonzero(rows)[:, None], options] = subset_scores
        return scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Estimate the regime's value on new data; higher is better.

        This is the score of a single-stage rule, for the total outcome. A subject is
        concordant if they received the recommended arm at every stage, and their
        propensity is the product over the stages.

        Parameters
        ----------
        X : DataFrame
            The table that `y` was made from.
        y : target of shape (n_samples,)
            From `make_stage_target`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the mean.

        Returns
        -------
        score : float
            The estimated value, negated where lower outcomes are better.
        """
        check_is_fitted(self)
        if is_unshuffled_fold(y):
            return UnshuffledFoldScore("nan")
        X = as_table(X)
        data = MultiStageData.from_target(y, X)
        recommended = predict_regime_indices(self, X, data)
        weights = validate_sample_weight(sample_weight, len(data))
        score = compute_centered_ipw_score(
            NuisanceEstimates(replace(data, sample_weight=weights)),
            recommended,
            self.outcome_mean_,
        )
        return flag_divided_groups(score, self, y)

    def describe(self) -> str:
        """Describe the rule for each stage and set of options.

        Returns
        -------
        text : str
            Each rule's own `describe()`, or else its name.
        """
        check_is_fitted(self)
        parts = []
        for number, rules in self.rules_.items():
            for options, rule in rules.items():
                text = rule.describe() if hasattr(rule, "describe") else repr(rule)
                labels = ", ".join(map(repr, options))
                heading = f"Stage {number}, where the options are {labels}:"
                parts.append(f"{heading}\n{textwrap.indent(text, '  ')}")
        return "\n\n".join(parts)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if `deep`, with those of each stage's rule."""
        params = super().get_params(deep)
        for name, rule in self._get_named_rules().items() if deep else ():
            params[name] = rule
            if hasattr(rule, "get_params") and not isinstance(rule, type):
                params |= {f"{name}__{k}": v for k, v in rule.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``stage2`` or ``stage2__max_clauses``."""
        stage_params = {k: params.pop(k) for k in list(params) if k.startswith("stage")}
        super().set_params(**params)
        rules = self._get_named_rules()
        # Sorting puts a stage's new rule ahead of that rule's own parameters.
        for path, value in sorted(stage_params.items()):
            name, _, inner = path.partition("__")
            if name not in rules:
                raise ValueError(
                    f"Invalid parameter {path!r}: rules= lists "
                    f"{format_count(len(rules), 'stage')}. To set one stage's "
                    "parameters, give a rule for each, as in MultiStageRule("
                    "[QLearner(), QLearner()]); they are then stage1, stage2 and so on."
                )
            # Cloned, since several stages may refer to the same object.
            rules[name] = (
                clone(rules[name]).set_params(**{inner: value}) if inner else value
            )
        if stage_params:
            self.rules = list(rules.values())
        return self

    def _get_named_rules(self) -> dict[str, Estimator]:
        listed = self.rules if isinstance(self.rules, list | tuple) else []
        return {f"stage{number}": rule for number, rule in enumerate(listed, 1)}

    def _validate_rules(self, n_stages: int, seed: int) -> list[Estimator]:
        is_list = isinstance(self.rules, list | tuple)
        given = self.rules if is_list else [self.rules] * n_stages
        if len(given) != n_stages:
            raise ValueError(
                f"rules lists {format_count(len(given), 'rule')}, but y has "
                f"{format_count(n_stages, 'stage')}. Give one for each stage, or a "
                "single rule, not in a list, for all."
            )
        rules = [QLearner() if rule is None else rule for rule in given]
        for number, rule in enumerate(rules, 1):
            check_is_rule(rule, f"The rule of stage {number}")
        return [clone_with_seed(rule, seed) for rule in rules]

    def _parse_stage(self, stage: Any) -> int:
        check_is_fitted(self)
        n_stages = len(self._design)
        if stage is None and n_stages == 1:
            return 0
        if not (isinstance(stage, Integral) and 1 <= int(stage) <= n_stages):
            raise ValueError(
                f"stage must be a number from 1 to {n_stages}, as in predict(X, "
                f"stage=1); got {stage!r}. After GridSearchCV, call its "
                "best_estimator_. To evaluate the rule, build y with make_stage_target."
            )
        return int(stage) - 1

    def _iter_subsets(
        self, X: Any, index: int
    ) -> Iterator[tuple[BoolArray, IntArray, Estimator | None, pd.DataFrame]]:
        """Yield the rows, arm indices, rule (if any) and history per set of options."""
        decision = self._design[index]
        history = extract_history(self._design, X, index)
        masks = history.available_arms_masks[-1]
        for mask in np.unique(masks[masks != 0]).tolist():
            rows, options = masks == mask, decision.get_arm_indices(mask)
            rule = self._fitted[index].get(mask)
            if rule is None and len(options) > 1:
                raise ValueError(
                    f"At stage {decision.number}, the options in {format_rows(rows)} "
                    f"are {format_values(decision.arms[options])}. No training row "
                    "had exactly these, so no rule was fitted for them. If a splitter "
                    "made the training rows, pass cv=ArmKFold()."
                )
            yield rows, options, rule, isolate_input(rule, history.table[rows])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "outcome_mean_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
