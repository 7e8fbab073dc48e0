"""The nuisance models and effect regressions that the meta-learners share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.data.target import get_sample_weight
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.nuisance.outcome.per_arm import PerArmModel
from skitr.resampling.folds import Folds, choose_fold_count
from skitr.resampling.splitters import make_cv_folds
from skitr.resampling.zero_weights import restrict_explicit_splits
from skitr.rules.effect_rule import EffectRule
from skitr.rules.q_learner import OutcomeModel, QLearner, validate_q_learner
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.introspection import get_final_step
from skitr.utils.messages import annotate_errors
from skitr.utils.types import (
    BoolArray,
    Estimator,
    FloatArray,
    Seed,
    Table,
    Target,
)


class EffectRegression(NamedTuple):
    """A regression problem whose solution is one arm's CATE against the baseline.

    `target` and `weights` have an entry for every row; only `rows` are used.
    """

    rows: BoolArray
    target: FloatArray
    weights: FloatArray | None


class MetaLearner(EffectRule):
    """Fits `estimator` to pseudo-outcomes for each arm against a baseline arm."""

    estimator: Estimator | str | None
    outcome_model: Estimator | str | None
    baseline_arm: Any
    random_state: Seed
    # `_fit` maps each of `_other_arms` to its fitted regressions.
    _models: dict[int, list[OutcomeModel]]

    @property
    def estimators_(self) -> dict[Any, list[Estimator]]:
        """The fitted clones of the supplied estimator, by arm."""
        labels, by_label = self.arms_.tolist(), {}
        for arm, models in self._models.items():
            supplied = [model for model in models if isinstance(model, PerArmModel)]
            if not supplied:
                raise AttributeError(
                    "estimators_ exists only if you supply an estimator."
                )
            by_label[labels[arm]] = [model.fits[0].estimator for model in supplied]
        return by_label

    def _initialize_fit(self, data: TreatmentData) -> None:
        """Validate the parameters, and set the seed and the baseline arm."""
        self._seed = draw_seed(self.random_state)
        self._check_estimator(data)
        if self.baseline_arm is None:
            self._baseline = int(np.bincount(data.arm).argmax())
        else:
            self._baseline = parse_reference_arm(
                data.arms, self.baseline_arm, "baseline_arm"
            )
        self.baseline_arm_ = data.arms.tolist()[self._baseline]
        self._other_arms = [k for k in range(len(data.arms)) if k != self._baseline]
        self._models = {}

    def _check_estimator(self, data: TreatmentData) -> None:
        """Reject an invalid `estimator` before any nuisance model is fitted."""
        is_instance = not isinstance(self.estimator, type)
        has_tags = is_instance and hasattr(self.estimator, "__sklearn_tags__")
        if has_tags and is_classifier(self.estimator):
            raise TypeError(
                "estimator models the effect, which is continuous even for a binary "
                f"outcome, so it must be a regressor; got {self.estimator!r}. Pass a "
                "classifier as outcome_model."
            )
        self._make_effect_model(data)

    def _make_effect_model(self, data: TreatmentData) -> OutcomeModel:
        return QLearner(self.estimator, random_state=self._seed)._make_model(data)

    def _make_outcome_model(self) -> Estimator:
        return parse_outcome_model(self.outcome_model, self._seed)

    def _fit_regression(
        self, X: Table, data: TreatmentData, problem: EffectRegression
    ) -> OutcomeModel:
        """Fit `estimator` as QLearner would fit the outcome of a one-arm study."""
        study = TreatmentData(
            outcome=problem.target,
            outcome_name="effect",
            sign=1.0,
            propensity=np.ones(len(data)),
            groups=data.groups,
            sample_weight=problem.weights,
            arms=data.arms[:1],
            arm=np.zeros_like(data.arm),
        )
        if not problem.rows.all():
            X, study = take_rows(X, problem.rows), study.take(problem.rows)
        # The weights of the loss, unlike the user's, may be applied by resampling.
        model = self._make_effect_model(replace(study, sample_weight=None))
        with annotate_errors("the model of the effect (see estimator=)"):
            model.fit(X, study)
        return model

    def _predict_contrasts(self, X: Table) -> FloatArray:
        contrasts = np.zeros((len(X), len(self.arms_)))
        for arm, (model,) in self._models.items():
            contrasts[:, arm] = model.predict(X)[:, 0]
        return contrasts

    def _get_input_estimator(self) -> Estimator | None:
        is_built_in = isinstance(self.estimator, str | None)
        return self.outcome_model if is_built_in else self.estimator


class CrossFittedLearner(MetaLearner):
    """A meta-learner whose pseudo-outcomes use out-of-fold outcome predictions."""

    def __init__(
        self,
        estimator: Estimator | str | None = None,
        *,
        outcome_model: Estimator | str | None = None,
        cv: Any = None,
        baseline_arm: Any = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.outcome_model = outcome_model
        self.cv = cv
        self.baseline_arm = baseline_arm
        self.random_state = random_state

    @abstractmethod
    def _make_regression(
        self, data: TreatmentData, nuisance: NuisanceEstimates, arm: int
    ) -> EffectRegression:
        """Return the regression for the effect of `arm`."""

    def _fit_all_rows(self, X: Table, y: Target, **options: Any) -> None:
        # Explicit splits index the rows of weight 0 too, which `_fit` never receives.
        cv = restrict_explicit_splits(self.cv, get_sample_weight(y))
        super()._fit_all_rows(X, y, cv=cv)

    def _fit(self, X: Table, y: Target, data: TreatmentData, cv: Any = None) -> None:
        self._initialize_fit(data)
        folds = make_nuisance_folds(cv, X, y, data, self._seed)
        model = self._make_outcome_model()
        nuisance = self._get_fit_cache(X, y).get_or_compute(
            make_nuisance_key(model, folds),
            lambda: cross_fit_nuisance(model, X, y, data, cv=folds)[0],
        )
        for arm in self._other_arms:
            problem = self._make_regression(data, nuisance, arm)
            self._models[arm] = [self._fit_regression(X, data, problem)]


def make_nuisance_folds(
    cv: Any, X: Table, y: Target, data: TreatmentData, seed: int
) -> Folds:
    """Run `make_cv_folds`, with fewer folds by default in a large study."""
    return make_cv_folds(
        choose_fold_count(data) if cv is None else cv, X, y, data, seed
    )


def make_nuisance_key(outcome_model: Estimator, folds: Folds) -> Any:
    """Return the key under which a `FitCache` holds out-of-fold predictions."""
    return NuisanceEstimates, clone(outcome_model), folds.assignments


def is_regression_model(model: Any) -> bool:
    """Return whether `outcome_model` is an argument of QLearner, and not a rule."""
    return not hasattr(get_final_step(model), "_score_arms")


def parse_outcome_model(model: Any, seed: int) -> Estimator:
    """Return a seeded Q-learner, given one or else its `estimator`."""
    rule = QLearner(model) if is_regression_model(model) else model
    return validate_q_learner(rule, "outcome_model", seed)
