"""The base class of rules that model the effects, and not the outcomes."""

from abc import abstractmethod
from typing import Any

from skitr.data.per_arm_inputs import parse_reference_arm
from skitr.rules.base import BaseRule
from skitr.utils.types import FloatArray, Table


class EffectRule(BaseRule):
    """Recommends the arm with the best predicted effect."""

    supports_sample_weight = True

    @abstractmethod
    def _predict_contrasts(self, X: Table) -> FloatArray:
        """Return the effects against any one arm, of shape (n_samples, n_arms)."""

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
            In the outcome's units and sign, with columns in the order of `arms_`.
            `reference` has a column of 0.

        Examples
        --------
        >>> from skitr import XLearner
        >>> from skitr.datasets import make_scenario
        >>> trial = make_scenario("lines", 200)
        >>> rule = XLearner("linear", outcome_model="linear").fit(trial.X, trial.y)
        >>> rule.predict_effects(trial.X, reference=0).shape
        (200, 3)
        """
        X = self._check_prediction_input(X)
        index = parse_reference_arm(self.arms_, reference)
        contrasts = self._predict_contrasts(X)
        return contrasts - contrasts[:, [index]]

    def _score_arms(self, X: Table) -> FloatArray:
        assert self._arm_ranking is not None
        rewards = self._compute_rewards(self._predict_contrasts(X))
        return self._arm_ranking.demote_unsupported_arms(rewards)
