"""The Q-learner, which recommends the arm with the best predicted outcome."""

from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skitr.data.checks.rejected_score import is_in_fold
from skitr.data.min_benefit import compute_rewards
from skitr.data.outcomes.observation import Missingness
from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.data.treatment_data import TreatmentData
from skitr.inference.arm_ranking import ArmRanking
from skitr.nuisance.outcome.adaptive.model import AdaptiveModel
from skitr.nuisance.outcome.boosting import BoostingModel
from skitr.nuisance.outcome.built_in import BayesianModel, BuiltInModel, Encoding
from skitr.nuisance.outcome.forest import ForestModel
from skitr.nuisance.outcome.gaussian_process import GaussianProcessModel
from skitr.nuisance.outcome.joint import JointModel
from skitr.nuisance.outcome.linear import LinearModel
from skitr.nuisance.outcome.per_arm import PerArmModel
from skitr.nuisance.outcome.stratum_balance import balance_strata, include_missingness
from skitr.nuisance.outcome.supplied import check_outcome_estimator
from skitr.resampling.regressor_shortcuts import regressor_shortcuts
from skitr.resampling.shortcuts import (
    CLOSED_FORM,
    JackknifeJob,
    LeaveOneOutScores,
    mask_near_ties,
    refit_blocks,
    rule_shortcuts,
)
from skitr.rules.base import BaseRule
from skitr.rules.effect_rule import EffectRule
from skitr.utils.class_weights import remove_class_weights
from skitr.utils.dataframes import check_table, take_rows
from skitr.utils.fitting import clone_with_seed, draw_seed
from skitr.utils.introspection import OutcomePredictor, get_final_step
from skitr.utils.isolation import is_built_in
from skitr.utils.messages import check_choice, check_level, format_values
from skitr.utils.records import is_records, list_records
from skitr.utils.supervised_steps import check_supervised_steps
from skitr.utils.types import Estimator, FloatArray, Seed, Table, Target

# Above this many rows, the default adds boosted trees to the adaptive model.
MAX_ROWS_WITHOUT_BOOSTING = 20_000
_MAX_GROUP_SIZE_FOR_CLOSED_FORM = 200

_BUILT_IN_MODELS: dict[str, type[BuiltInModel]] = {
    "adaptive": AdaptiveModel,
    "boosting": BoostingModel,
    "forest": ForestModel,
    "gaussian_process": GaussianProcessModel,
    "linear": LinearModel,
}


class OutcomeModel(Protocol):
    """A model of the outcome, in the user's units, under each arm."""

    def fit(self, X: Table, data: TreatmentData) -> Any:
        """Fit the model, and return it."""

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome, a column per arm."""

    def score_leave_one_out(self, job: JackknifeJob) -> LeaveOneOutScores | None:
        """Predict each of the job's rows from a fit without it."""


class QLearner(BaseRule):
    r"""Predict the outcome under each arm, and recommend the best.

    The rule is :math:`d(x) = \arg\max_a \hat Q(x, a)`, where :math:`\hat Q` is a
    regression estimate of :math:`E[Y \mid X = x, A = a]`. An arm with few subjects
    is recommended only if its mean outcome is significantly the best. The regression
    is on pseudo-outcomes if the outcome is censored, and on the observed rows if it is
    missing at random.

    If the target has strata whose allocation differs, the regression is weighted to
    balance them. An estimator that takes no ``sample_weight`` gets a resample instead.

    Parameters
    ----------
    estimator : regressor, classifier, str or None, default=None
        The outcome model.

        The built-in models tune their hyperparameters, and accept text, missing values
        and any scale. All but the forest have a main effect that the arms share and a
        term per arm, which shrinks to 0 without treatment effect heterogeneity.

        - None: ``"adaptive"`` up to 20,000 rows, then ``"boosting"``.
        - ``"adaptive"``: a Bayesian average of regressions on linear, smooth and step
          terms and their products, which it selects from the data.
        - ``"boosting"``: LightGBM on top of ``"adaptive"``.
        - ``"forest"``: a random forest per arm.
        - ``"gaussian_process"``: smooth functions, with a relevance per covariate.
        - ``"linear"``: ridge regression.

        Any scikit-learn or LightGBM regressor works too, or a classifier with
        ``predict_proba`` for a binary outcome. It receives X with its names and
        dtypes, and the outcome in its original units. Class weights are removed from
        its clones, since they bias the probabilities.
    structure : {"per_arm", "joint", "interactions"}, default="per_arm"
        How a supplied estimator models the arms.

        - ``"per_arm"``: a clone for each arm (a T-learner).
        - ``"joint"``: one clone (an S-learner), with a column ``arm=<label>`` for each
          arm but the first. It must model interactions itself, as trees do.
        - ``"interactions"``: as ``"joint"``, and also each covariate again as
          ``<name>*arm=<label>``, blanked outside that arm. Use it for linear models.
    random_state : int, RandomState or None, default=0
        Seeds the built-in models, and any part of `estimator` that has no seed.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    estimators_ : list of estimators
        The fitted clones of a supplied estimator: one per arm, or one.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import QLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 400)
    >>> new = pd.DataFrame({"x1": [-1.5, 0, 1.5], "x2": [-1.0, 0, 1], "x3": 0.0})
    >>> QLearner().fit(trial.X, trial.y).predict(new)
    array([0, 1, 2])

    >>> from sklearn.linear_model import Ridge
    >>> rule = QLearner(Ridge(), structure="interactions").fit(trial.X, trial.y)
    >>> rule.estimators_[0].feature_names_in_[2:7].tolist()
    ['x3', 'arm=1', 'arm=2', 'x1*arm=1', 'x2*arm=1']
    """

    supports_sample_weight = True

    def __init__(
        self,
        estimator: Estimator | str | None = None,
        structure: str = "per_arm",
        *,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.structure = structure
        self.random_state = random_state

    def predict_outcomes(self, X: Any) -> FloatArray:
        """Predict the expected potential outcomes, in the outcome's units and sign.

        Parameters
        ----------
        X : DataFrame, array-like of shape (n_samples, n_features), or records
            The columns seen in `fit`, in the same order. A dict is one row, and a list
            of dicts several; their keys may be in any order.

        Returns
        -------
        outcomes : ndarray of shape (n_samples, n_arms)
            Columns in the order of `arms_`.
        """
        X = self._check_prediction_input(X)
        return self._model.predict(X)

    def predict_effects(self, X: Any, *, reference: Any) -> FloatArray:
        """Predict the CATE: each arm's expected outcome minus that of `reference`.

        Parameters
        ----------
        X : DataFrame, array-like of shape (n_samples, n_features), or records
            The columns seen in `fit`, in the same order. A dict is one row, and a list
            of dicts several; their keys may be in any order.
        reference : label
            The arm that the others are compared with.

        Returns
        -------
        effects : ndarray of shape (n_samples, n_arms)
            In the outcome's units and sign, with columns in the order of `arms_`. For a
            binary outcome they are risk differences. `reference` has a column of 0.

        Examples
        --------
        >>> from skitr import QLearner
        >>> from skitr.datasets import make_scenario
        >>> trial = make_scenario("lines", 200)
        >>> rule = QLearner("linear").fit(trial.X, trial.y)
        >>> rule.predict_effects(trial.X, reference=0).shape
        (200, 3)
        """
        outcomes = self.predict_outcomes(X)
        return outcomes - outcomes[:, [parse_reference_arm(self.arms_, reference)]]

    def predict_effect_interval(
        self, X: Any, *, reference: Any, level: float = 0.95
    ) -> tuple[FloatArray, FloatArray]:
        """Predict a pointwise interval for each CATE, from the model's posterior.

        All built-in models but the forest have one. Groups, sampling weights and noisy
        pseudo-outcomes widen it. Its coverage is an average over subjects: it is lower
        where the effect is extreme, since the estimates are shrunk.

        Parameters
        ----------
        X : DataFrame, array-like of shape (n_samples, n_features), or records
            The columns seen in `fit`, in the same order. A dict is one row, and a list
            of dicts several; their keys may be in any order.
        reference : label
            The arm that the others are compared with.
        level : float, default=0.95
            The probability of each interval.

        Returns
        -------
        low, high : ndarray of shape (n_samples, n_arms)
            The bounds of `predict_effects`, which are 0 for `reference`.

        Examples
        --------
        >>> from skitr import QLearner
        >>> from skitr.datasets import make_scenario
        >>> trial = make_scenario("lines", 200)
        >>> rule = QLearner("linear").fit(trial.X, trial.y)
        >>> low, high = rule.predict_effect_interval(trial.X, reference=0)
        >>> bool((low[:, 1:] < high[:, 1:]).all())
        True
        """
        check_is_fitted(self)
        check_level(level)
        if not isinstance(self._model, BayesianModel):
            raise TypeError(
                "predict_effect_interval requires an outcome model with a posterior: "
                "estimator=None, 'adaptive', 'boosting', 'gaussian_process' or "
                f"'linear'; got {self.estimator!r}."
            )
        effects = self.predict_effects(X, reference=reference)
        index = parse_reference_arm(self.arms_, reference)
        X = self._check_prediction_input(X)
        margins = self._model.compute_effect_margins(X, index, level)
        limits = np.maximum(self._model.max_effect, np.abs(effects))
        return np.maximum(effects - margins, -limits), np.minimum(
            effects + margins, limits
        )

    @property
    def estimators_(self) -> list[Estimator]:
        """The fitted clones of the supplied estimator."""
        if not isinstance(self._model, PerArmModel | JointModel):
            raise AttributeError("estimators_ exists only if you supply an estimator.")
        return [fit.estimator for fit in self._model.fits]

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        cache = self._get_fit_cache(X, y)
        if isinstance(data.mechanism, Missingness):
            X, data = _select_observed_rows(X, data)
        model = self._make_model(data)
        if isinstance(model, BuiltInModel):
            X = cache.get_or_compute(Encoding, partial(Encoding.from_table, X))
        self._model: OutcomeModel = cache.get_or_compute(
            model, lambda: model.fit(X, balance_strata(data))
        )

    def _check_prediction_input(self, X: Any) -> Table:
        # A built-in model's encoder validates records itself, without a frame.
        model = self._model if self.__sklearn_is_fitted__() else None
        if is_records(X) and is_built_in(self) and isinstance(model, BuiltInModel):
            return list_records(X)
        return super()._check_prediction_input(X)

    def _score_arms(self, X: Table) -> FloatArray:
        assert self._arm_ranking is not None
        rewards = self._compute_rewards(self._model.predict(X))
        return self._arm_ranking.demote_unsupported_arms(rewards)

    def _predict_arm_outcome(self, X: Table, arm: int) -> FloatArray:
        """Return one column of `predict_outcomes`, without other arms' models."""
        if isinstance(self._model, PerArmModel):
            return self._model.fits[arm].predict(check_table(self, X, reset=False))
        return self.predict_outcomes(X)[:, arm]

    def _get_input_estimator(self) -> Estimator | None:
        return self.estimator

    def _make_model(self, data: TreatmentData) -> OutcomeModel:
        check_choice("structure", self.structure, ["per_arm", "joint", "interactions"])
        seed = draw_seed(self.random_state)
        estimator = self.estimator
        if estimator is None:
            is_small = len(data) <= MAX_ROWS_WITHOUT_BOOSTING
            estimator = "adaptive" if is_small else "boosting"
        if isinstance(estimator, str):
            check_choice("estimator, if a string,", estimator, _BUILT_IN_MODELS)
            return _BUILT_IN_MODELS[estimator](seed)
        check_outcome_estimator(estimator, data, per_arm=self.structure == "per_arm")
        estimator = remove_class_weights(clone_with_seed(estimator, seed))
        if self.structure == "per_arm":
            return PerArmModel(estimator)
        return JointModel(estimator, interactions=self.structure == "interactions")


def _select_observed_rows(X: Table, data: TreatmentData) -> tuple[Table, TreatmentData]:
    """Return the rows with an outcome, whose regression is unbiased if it is MAR.

    Pseudo-outcomes would add noise, and make a binary outcome continuous.
    """
    is_observed = data.observation_weight > 0
    if (is_empty := np.bincount(data.arm, is_observed) == 0).any():
        if is_in_fold():
            # Its pseudo-outcomes stand in; `ArmRanking` marks the arm as unsupported.
            return X, data
        raise ValueError(
            "The outcome is missing in all training rows of the arms "
            f"{format_values(data.arms[is_empty])}, so it cannot be modeled there. "
            "Drop these arms, or merge them with others."
        )
    observed = include_missingness(data).restore_observed_outcome().take(is_observed)
    return take_rows(X, is_observed), replace(observed, observation=None)


def validate_q_learner(rule: Estimator | None, role: str, seed: int) -> Estimator:
    """Return a seeded clone of an argument that must be a Q-learner, or the default."""
    rule = QLearner() if rule is None else rule
    final = get_final_step(rule)
    if not (isinstance(final, BaseRule) and isinstance(final, OutcomePredictor)):
        raise TypeError(
            f"{role} must be a QLearner, or a Pipeline that ends in one, such as "
            f"QLearner(Ridge()); got {rule!r}."
        )
    check_supervised_steps(rule)
    return clone_with_seed(rule, seed)


def validate_effect_model(rule: Estimator | None, role: str, seed: int) -> Estimator:
    """Run `validate_q_learner`, but also accept a meta-learner or a stack."""
    if not isinstance(get_final_step(rule), EffectRule):
        return validate_q_learner(rule, role, seed)
    check_supervised_steps(rule)
    return clone_with_seed(rule, seed)


@rule_shortcuts.register(QLearner, supports_groups=True)
def _score_leave_one_out(rule: QLearner, job: JackknifeJob) -> LeaveOneOutScores | None:
    groups = job.data.groups
    # A group's closed form is cubic in its size, and large groups are few to refit.
    if groups is not None and (
        np.bincount(groups).max() > _MAX_GROUP_SIZE_FOR_CLOSED_FORM
        or regressor_shortcuts.find_handler(rule.estimator, groups) is None
    ):
        return None
    model = job.fitted._model if job.fitted else rule._make_model(job.data)
    balanced = replace(job, data=balance_strata(job.data))
    is_weighted = balanced.data.sample_weight is not None
    if is_weighted and regressor_shortcuts.rejects_weights(rule.estimator):
        return refit_blocks(rule, job)
    if not (job.fitted or isinstance(model, BuiltInModel)):
        # These shortcuts downdate the fit on all rows; built-in models tune per fold.
        model.fit(job.X, balanced.data)
    left_out = model.score_leave_one_out(balanced)
    if left_out is None:
        return None
    ranking = ArmRanking.from_data(job.data, job.rows)
    rewards = compute_rewards(left_out.scores, job.data.sign, job.data.min_benefit)
    scores = ranking.demote_unsupported_arms(rewards)
    if left_out.methods[0] == CLOSED_FORM and not job.predict_all_rows:
        scores = mask_near_ties(scores, job.data)
    return LeaveOneOutScores(ranking.break_ties(scores), left_out.methods)
