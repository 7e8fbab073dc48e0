"""The simulated settings and the learners of `calibration.py`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor

from skitr import DecisionList, QLearner, SurvivalOutcome, candidate_rules, make_target
from skitr.datasets import NULLS, SCENARIOS, make_null, make_scenario

BASES = {
    "quadratic": lambda X: np.column_stack([X, X[:, :2] ** 2, X[:, 0] * X[:, 1]]),
    "linear": lambda X: X,
    # The subgroup indicator of NONREGULAR_NULLS: its rule ties with the best arm.
    "halves": lambda X: 2.0 * (X[:, :1] > 0),
    # The correctly specified basis for NONREGULAR_NULLS: residuals are pure noise.
    "true": lambda X: np.column_stack([X[:, :2], 2.0 * (X[:, 0] > 0)]),
}
HORIZON = 2.0
N_STRATA = 8
# Map a scenario's mean to the outcome's. Each is increasing, which preserves the null.
INVERSE_LINKS = {
    "binary": expit,
    "rare": lambda eta: expit(eta / 2 - 3.3),
    "lognormal": lambda eta: np.exp(eta / 4),
    # The restricted mean of an exponential time whose mean is exp(eta / 2).
    "censored": lambda eta: -np.exp(eta / 2) * np.expm1(-HORIZON / np.exp(eta / 2)),
}


class BasisRidge(RegressorMixin, BaseEstimator):
    """`Ridge()` on one of `BASES`, without scikit-learn's slow input validation."""

    def __init__(self, basis="linear"):
        self.basis = basis

    def fit(self, X, y, sample_weight=None):
        """Solve for the coefficients."""
        features = BASES[self.basis](X)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.center_ = weights @ features / weights.sum()
        self.intercept_ = weights @ y / weights.sum()
        features = features - self.center_
        weighted = features.T * weights
        gram = weighted @ features + np.eye(features.shape[1])
        self.coef_ = np.linalg.solve(gram, weighted @ y)
        return self

    def predict(self, X):
        """Return the expected outcomes."""
        return self.intercept_ + (BASES[self.basis](X) - self.center_) @ self.coef_


@dataclass(frozen=True)
class Cell:
    """One setting of the study.

    `allocation` is the allocation ratio; arms 3 and 4 repeat arms 0 and 2. `groups` is
    the number of clusters, each with a random intercept, and `cluster_randomized`
    assigns arms by cluster. "opposed" noise is lognormal, skewed right in arm 1 and
    left in the others, and "mirrored" is the reverse. `design` is "weighted" for
    lognormal sampling weights, or "stratified" for strata that shift the outcome.
    """

    trial: str
    n: int = 200
    allocation: tuple[int, ...] = (1, 1, 1)
    outcome: str = "normal"
    groups: int = 0
    cluster_randomized: bool = False
    learners: str = "ridge"
    design: str = ""

    @property
    def is_null(self):
        """Whether no rule can beat arm 1."""
        return self.trial in NULLS

    @property
    def has_short_runtime(self):
        """Whether a replicate takes about a tenth of a second."""
        return self.learners in ("ridge", "halves")

    @property
    def name(self):
        """The cell's name on the command line, and that of its file."""
        parts = [self.trial, self.n, "to".join(map(str, self.allocation)), self.outcome]
        groups = f"{self.groups}{'clusters' if self.cluster_randomized else 'sites'}"
        parts += [groups if self.groups else "", self.design, self.learners]
        return "-".join(str(part) for part in parts if part)

    def make_rules(self):
        """Return the rules by name, and the outcome model."""
        if self.learners == "default":
            return candidate_rules(), None
        ridge = {basis: QLearner(BasisRidge(basis)) for basis in BASES}
        forest = QLearner(RandomForestRegressor(15, max_features=0.6), "joint")
        rules = {
            "ridge": {basis: ridge[basis] for basis in ("quadratic", "linear")},
            "halves": {"halves": ridge["halves"]},
            "forest": {"forest": forest},
            "list": {"list": DecisionList(QLearner("linear"), 5)},
        }[self.learners]
        return rules, ridge["true" if self.learners == "halves" else "quadratic"]

    def simulate_trial(self, seed):
        """Simulate X and y."""
        X, linear_predictors = self._sample_subjects(self.n, seed)
        rng = np.random.default_rng(seed)
        group = np.arange(self.n) % (self.groups or self.n)
        arm = self._assign_arms(self.groups if self.cluster_randomized else self.n, rng)
        arm = arm[group] if self.cluster_randomized else arm
        outcome = self._sample_outcomes(
            linear_predictors[np.arange(self.n), arm], arm, rng
        )
        if self.groups:
            outcome += rng.normal(0, 0.5, self.groups)[group]
        options = {"groups": group if self.groups else None}
        if self.design == "weighted":
            options["sample_weight"] = rng.lognormal(0, 0.5, self.n)
        if self.design == "stratified":
            # Dealing each arm's rows to the strata in turn balances the arms in each.
            strata = np.argsort(np.argsort(arm, kind="stable")) % N_STRATA
            outcome += np.linspace(-1, 1, N_STRATA)[strata]
            options["strata"] = strata
        return X, make_target(outcome, arm, propensity="randomized", **options)

    @cached_property
    def population(self):
        """A systematic sample of X for numerical integration, and its true means."""
        X, linear_predictors = self._sample_subjects(200_000, 0)
        rows = np.lexsort([X[:, 1], np.floor(10 * X[:, 0])])[50::100]
        return X[rows], self._apply_inverse_link(linear_predictors[rows])

    def compute_true_value(self, arms):
        """Return the value of recommendations for the population."""
        means = self.population[1]
        return means[np.arange(len(means)), arms].mean()

    def _sample_subjects(self, n, seed):
        make_trial = make_null if self.is_null else make_scenario
        trial = make_trial(self.trial, n, random_state=seed)
        columns = [0, 1, 2, 0, 2][: len(self.allocation)]
        return trial.X.to_numpy(), trial.arm_means.to_numpy()[:, columns]

    def _assign_arms(self, n_units, rng):
        cumulative_proportions = np.cumsum(self.allocation) / sum(self.allocation)
        return np.searchsorted(
            cumulative_proportions, (rng.permutation(n_units) + 0.5) / n_units
        )

    def _apply_inverse_link(self, linear_predictors):
        return (
            INVERSE_LINKS[self.outcome](linear_predictors)
            if self.outcome in INVERSE_LINKS
            else linear_predictors
        )

    def _sample_outcomes(self, linear_predictors, arm, rng):
        if self.outcome == "censored":
            time = rng.exponential(np.exp(linear_predictors / 2))
            end = rng.uniform(0, 3 * HORIZON, self.n)
            return SurvivalOutcome(np.minimum(time, end), time <= end, horizon=HORIZON)
        mean, normal = (
            self._apply_inverse_link(linear_predictors),
            rng.normal(size=self.n),
        )
        if self.outcome in ("binary", "rare"):
            return (rng.random(self.n) < mean).astype(float)
        lognormal = np.exp(normal - 0.5)
        if self.outcome == "lognormal":
            return mean * lognormal
        skewed = np.where(arm == 1, 1, -1) * (lognormal - 1) / np.sqrt(np.e - 1)
        noises = {"normal": normal, "opposed": skewed, "mirrored": -skewed}
        return mean + noises[self.outcome]


NONREGULAR_NULLS = ("responders", "subgroup_ties")
CELLS = [
    Cell("equal", 50),
    Cell("equal", 200, (1, 1, 1, 1, 1), "lognormal"),
    Cell("one_best", 200, (1, 3), "rare"),
    Cell("two_tied", 400, (1, 1, 1, 1), "binary"),
    Cell("responders", 100, (1, 1), "opposed", learners="halves"),
    Cell("responders", 200, (1, 2, 1), "mirrored"),
    Cell("responders", 200, (1, 1), groups=12, cluster_randomized=True),
    Cell("responders", 800, (1, 1, 1), "rare"),
    Cell("responders", 400, learners="halves"),
    Cell("subgroup_ties", 50, outcome="opposed"),
    Cell("subgroup_ties"),
    Cell("subgroup_ties", outcome="opposed"),
    Cell("subgroup_ties", 200, (3, 1), "lognormal"),
    Cell("subgroup_ties", 400, outcome="opposed", groups=10),
    Cell("subgroup_ties", 800, (1, 1, 1, 1, 1), "opposed"),
    Cell("subgroup_ties", 1600, (2, 1, 2), "binary"),
    Cell("responders", 200, (1, 1, 1, 1, 1), learners="halves"),
    Cell("responders", 2000, learners="halves"),
    Cell("responders", 300, outcome="censored", learners="halves"),
    Cell("responders", design="weighted", learners="halves"),
    Cell("responders", design="stratified", learners="halves"),
    *(Cell(name) for name in SCENARIOS),
    Cell("subgroup_ties", learners="forest"),
    Cell("responders", outcome="opposed", learners="list"),
    *(Cell(name, learners="default") for name in SCENARIOS + NONREGULAR_NULLS),
]
