"""The residual weighted learner, and its shortcut for the jackknife."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from skitr.data.treatment_data import TreatmentData
from skitr.preprocessing.encoder import make_array_encoder
from skitr.resampling import shortcuts
from skitr.rules.base import BaseRule
from skitr.rules.q_learner import QLearner
from skitr.rules.residual_weighted import one_vs_one, outcome_models
from skitr.rules.residual_weighted.kernels import MAX_ROWS, ROWS_PER_BATCH
from skitr.rules.residual_weighted.tuning import Hyperparameters, tune_hyperparameters
from skitr.utils.dataframes import take_rows
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_choice, check_count
from skitr.utils.parallel import limit_blas_threads
from skitr.utils.types import (
    BoolArray,
    Estimator,
    FloatArray,
    IntArray,
    Seed,
    Table,
    Target,
)

MAX_ARMS = 30
MAX_DEGREE = 10


class ResidualWeightedLearner(BaseRule):
    r"""Learn the decision boundary between arms directly, by weighted classification.

    For two arms :math:`A = \pm 1`, the rule is the sign of :math:`f = h + b`, which
    minimizes

    .. math:: \sum_i c_i T(s_i f(X_i)) + \frac{\alpha}{2} \|h\|^2

    where :math:`T` is the smoothed ramp loss, :math:`e_i` the outcome's residual,
    :math:`s_i = A_i \operatorname{sign}(e_i)`, and the weights
    :math:`c_i \propto v_i |e_i| / \pi_i` sum to 1, with :math:`v_i` the sampling
    weight. More arms are handled by one-vs-one voting. X may contain text, missing
    values and unscaled columns.

    Parameters
    ----------
    kernel : {"linear", "poly", "rbf"}, default="linear"
        The kernel of the decision function. Above 500 rows the last two use a Nystrom
        approximation, whose cost is linear in n_samples.
    degree : int, default=2
        The degree of ``"poly"``, at most 10.
    alpha : float or None, default=None
        The L2 penalty. None tunes it by cross-validated value.
    l1_penalty : float or None, default=0.0
        Selects covariates if positive; None tunes it. For ``"linear"`` it multiplies
        the sum of absolute standardized coefficients (the elastic net). For ``"rbf"``
        it multiplies the sum of per-covariate kernel scales.
    gamma : float or None, default=None
        The factor on squared standardized distances in ``"rbf"``; None tunes it. If
        covariates are selected, their scales start from it.
    estimator : regressor, classifier, str or None, default=None
        The outcome model for the residuals: anything that `QLearner` accepts, fitted
        in the same way. None is a fast ridge regression. A misspecified model adds
        variance, but does not change the estimand.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the low-rank kernel and an `estimator` that has no seed.

    Attributes
    ----------
    arms_ : ndarray of shape (n_arms,)
        The arms seen in `fit`, sorted.
    alpha_, l1_penalty_, gamma_ : float
        The values used. `gamma_` is None unless the kernel is ``"rbf"``.
    coef_ : DataFrame of shape (n_pairs, n_encoded_features)
        Only for ``"linear"``: coefficients per unit of X, and per 0/1 indicator
        such as ``sex=m``. A missing value counts as 0 and sets its indicator.
        In the row ``(arm, versus)``, a positive margin is a vote for `arm`.
    intercept_ : Series of shape (n_pairs,)
        The intercepts of those margins.
    scales_ : Series of shape (n_encoded_features,)
        Only for ``"rbf"``: each covariate's scale in the kernel, 0 if dropped.
    objective_paths_ : list of ndarray
        For each pair, the objective after each difference-of-convex step.
    outcome_mean_ : float
        The mean training outcome, on which `score` is centered.

    Examples
    --------
    >>> import pandas as pd
    >>> from skitr import ResidualWeightedLearner
    >>> from skitr.datasets import make_scenario
    >>> trial = make_scenario("lines", 400)
    >>> new = pd.DataFrame({"x1": [-1.5, 0, 1.5], "x2": [-1.0, 0, 1], "x3": 0.0})
    >>> ResidualWeightedLearner("rbf").fit(trial.X, trial.y).predict(new)
    array([0, 1, 2])

    >>> rule = ResidualWeightedLearner(alpha=0.1, l1_penalty=0.1).fit(trial.X, trial.y)
    >>> (rule.coef_.loc[(2, 0)] > 0).to_dict()
    {'x1': True, 'x2': True, 'x3': False}
    """

    supports_sample_weight = True

    def __init__(
        self,
        kernel: str = "linear",
        degree: int = 2,
        alpha: float | None = None,
        *,
        l1_penalty: float | None = 0.0,
        gamma: float | None = None,
        estimator: Estimator | str | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.alpha = alpha
        self.l1_penalty = l1_penalty
        self.gamma = gamma
        self.estimator = estimator
        self.random_state = random_state

    @property
    def coef_(self) -> pd.DataFrame:
        """The linear rule's coefficients in the units of X, a row per pair of arms."""
        self._check_kernel("linear", "coef_")
        coef = self._encoder.unscale(self._coef[1:])[1]
        names = self._encoder.get_feature_names_out()
        return pd.DataFrame(coef.T, index=self._make_pair_index(), columns=names)

    @property
    def intercept_(self) -> pd.Series:
        """The linear rule's intercept for each pair of arms."""
        self._check_kernel("linear", "intercept_")
        offsets = self._encoder.unscale(self._coef[1:])[0]
        return pd.Series(self._coef[0] + offsets, self._make_pair_index())

    @property
    def scales_(self) -> pd.Series:
        """Each covariate's scale in the Gaussian kernel."""
        self._check_kernel("rbf", "scales_")
        names = self._encoder.get_feature_names_out()
        return pd.Series(self._tuned.scales, names, copy=True)

    def _fit(self, X: Table, y: Target, data: TreatmentData) -> None:
        params = self._parse_hyperparameters(data)
        self._encoder = make_array_encoder()
        with limit_blas_threads():
            Z = self._encoder.fit_transform(X)
            model = self._make_outcome_model(params.seed, X, y, Z, data)
            self._tuned = tuned = tune_hyperparameters(params, Z, data, model)
            predictions = model.predict_rewards(np.arange(len(data)))
            del model  # Its design matrix is as large as the features.
            self._basis = tuned.make_basis(Z)
            [self._coef], self.objective_paths_ = one_vs_one.fit_pairwise(
                self._basis.compute_features(Z), data, predictions, [tuned.penalties]
            )
        self.alpha_, self.l1_penalty_, self.gamma_ = tuned.alpha, tuned.l1, tuned.gamma

    def _score_arms(self, X: Table) -> FloatArray:
        Z = self._encoder.transform(X)
        scores = np.empty((len(Z), len(self.arms_)))
        with limit_blas_threads():
            for rows in gen_batches(len(Z), ROWS_PER_BATCH):
                margins = self._basis.compute_margins(Z[rows], self._coef)
                scores[rows] = one_vs_one.count_votes(margins, len(self.arms_))
        return scores

    def _get_input_estimator(self) -> Estimator | None:
        return self.estimator

    def _make_outcome_model(
        self, seed: int, X: Table, y: Target, Z: FloatArray, data: TreatmentData
    ) -> outcome_models.OutcomeModel:
        if self.estimator is not None:
            q_learner = QLearner(self.estimator, random_state=seed)
            return outcome_models.QLearnerOutcomeModel(q_learner, X, y)
        nonlinear = self.kernel != "linear"
        design = outcome_models.make_ridge_design(Z, seed, nonlinear=nonlinear)
        return outcome_models.RidgeOutcomeModel(design, data)

    def _parse_hyperparameters(self, data: TreatmentData) -> Hyperparameters:
        check_choice("kernel", self.kernel, ["linear", "poly", "rbf"])
        check_count("degree", self.degree, 1)
        if self.degree > MAX_DEGREE:
            raise ValueError(
                f"degree is limited to {MAX_DEGREE}; got {self.degree}. For a more "
                "flexible boundary, use kernel='rbf'."
            )
        alpha = _parse_number("alpha", self.alpha)
        l1 = _parse_number("l1_penalty", self.l1_penalty, allow_zero=True)
        gamma = _parse_number("gamma", self.gamma)
        if self.kernel == "poly" and l1 != 0:
            raise ValueError(
                "kernel='poly' cannot select covariates. Leave l1_penalty at 0, or "
                "use kernel='linear' or kernel='rbf'."
            )
        if len(data.arms) > MAX_ARMS:
            raise ValueError(
                f"y has {len(data.arms):,} arms. Each pair needs a fit, so the limit "
                f"is {MAX_ARMS}. Merge similar arms, or use QLearner."
            )
        if self.kernel != "linear" and len(data) > MAX_ROWS:
            raise ValueError(
                f"kernel={self.kernel!r} is limited to {MAX_ROWS:,} rows; X has "
                f"{len(data):,}. Fit on a sample, or use kernel='linear'."
            )
        gamma = gamma if self.kernel == "rbf" else None
        seed = draw_seed(self.random_state)
        return Hyperparameters(self.kernel, int(self.degree), alpha, l1, gamma, seed)

    def _check_kernel(self, kernel: str, attribute: str) -> None:
        check_is_fitted(self)
        if self._tuned.kernel != kernel:
            raise AttributeError(f"{attribute} exists only with kernel={kernel!r}.")

    def _make_pair_index(self) -> pd.MultiIndex:
        pairs = one_vs_one.list_arm_pairs(len(self.arms_))
        versus, arm = self.arms_[np.transpose(pairs)]
        return pd.MultiIndex.from_arrays([arm, versus], names=["arm", "versus"])


def _parse_number(name: str, value: Any, *, allow_zero: bool = False) -> float | None:
    if value is None:
        return None
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = float(value) if is_number else np.nan
    if not (0 < number < np.inf or (allow_zero and number == 0)):
        allowed = "0, a positive number" if allow_zero else "a positive number"
        raise ValueError(
            f"{name} must be {allowed}, or None to tune it; got {value!r}."
        )
    return number


@shortcuts.rule_shortcuts.register(ResidualWeightedLearner)
def _score_leave_one_out(
    rule: ResidualWeightedLearner, job: shortcuts.JackknifeJob
) -> shortcuts.LeaveOneOutScores | None:
    if len(job.data) > shortcuts.MAX_ROWS_FOR_LEAVE_ONE_OUT:
        return shortcuts.refit_blocks(rule, job)
    params = rule._parse_hyperparameters(job.data)
    return shortcuts.tune_per_fold(job, partial(_score_fold, rule, params))


def _score_fold(
    rule: ResidualWeightedLearner,
    params: Hyperparameters,
    job: shortcuts.JackknifeJob,
    train_mask: BoolArray,
    rows: IntArray,
) -> shortcuts.LeaveOneOutScores:
    """Tune without the fold, then refit residuals and classifiers without each row.

    The loss is not convex, so no fit is warm-started. Only the features, which do not
    depend on outcomes, are shared.
    """
    data, train = job.data, np.flatnonzero(train_mask)
    Z = make_array_encoder().fit(take_rows(job.X, train)).transform(job.X)
    model = rule._make_outcome_model(params.seed, job.X, job.y, Z, data)
    train_model = model.select_rows(train)
    tuned = tune_hyperparameters(params, Z[train], data.take(train), train_model)
    features, margins = tuned.make_basis(Z).compute_features(Z), []
    for row, predictions in zip(rows, model.iter_leave_one_out(job, rows), strict=True):
        others = np.arange(len(data)) != row
        [coef], _ = one_vs_one.fit_pairwise(
            features[others], data.take(others), predictions[others], [tuned.penalties]
        )
        margins.append(features[row] @ coef)
    scores = one_vs_one.count_votes(np.array(margins), len(data.arms))
    return shortcuts.LeaveOneOutScores(scores, ())
