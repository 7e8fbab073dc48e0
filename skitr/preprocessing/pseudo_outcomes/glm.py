"""A logistic or linear regression with empirical Bayes shrinkage and term selection."""

from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from skitr.preprocessing.pseudo_outcomes.basis import fit_basis
from skitr.preprocessing.pseudo_outcomes.predictors import Predictors, sample_rows
from skitr.utils.types import FloatArray, IntArray

_MAX_ROWS = 50_000
_MAX_CELLS = 10_000_000
_MAX_RIDGE_TERMS = 60
_MAX_TERMS_PER_ITERATION = 4
_SELECTION_ITERATIONS = 10
_MAX_ITERATIONS = 20
# The prior variance of a group's summed terms, on the scale of the linear predictor.
_MAX_VARIANCE = 4.0
_MIN_VARIANCE = 1e-10
_MAX_STEP = 3.0
_TOLERANCE = 0.05


class PenalizedGLM:
    """A regression of a response per row and period on the predictors.

    Each arm and period has an intercept. A term is a basis function times an arm
    contrast (or 1) times a trend over the periods (or 1). The linear terms, their arm
    contrasts and the strata are three ridge groups. Any other term enters if its score
    test passes a Bonferroni-like threshold, and is a group of its own. Each group's
    prior variance maximizes the marginal likelihood (MacKay's updates), so
    uninformative predictors are shrunk to 0.

    The response is 0 or 1 if `is_logistic`, and otherwise has about unit variance.
    """

    def __init__(self, seed: int, *, is_logistic: bool) -> None:
        self.seed = seed
        self.is_logistic = is_logistic

    def fit(
        self, predictors: Predictors, response: FloatArray, weight: FloatArray
    ) -> Self:
        """Fit to mean responses and their weights, of shape (n_samples, n_periods)."""
        max_rows = min(_MAX_ROWS, _MAX_CELLS // predictors.covariates.shape[1])
        rows = sample_rows(len(predictors), max_rows, self.seed)
        solver = _Solver(
            predictors.take(rows), response[rows], weight[rows], self.is_logistic
        )
        solver.run_iterations()
        functions, self._contrast, trend = solver.terms.T
        self._basis = solver.basis.take(functions)
        self._coef = solver.coef[:, None] * solver.trends.T[trend]
        intercepts = solver.intercepts.reshape(predictors.n_arms, -1)
        # Index -1, an unseen arm or stratum, selects the appended entry.
        self._intercepts = np.vstack([intercepts, intercepts.mean(axis=0)])
        self._stratum_effects = np.append(solver.stratum_effects, 0)
        return self

    def predict(self, predictors: Predictors) -> FloatArray:
        """Return the linear predictor, of shape (n_samples, n_periods)."""
        values = self._basis.evaluate_functions(predictors.covariates)
        values *= _make_contrasts(predictors.n_arms)[:, self._contrast][predictors.arm]
        offsets = self._stratum_effects[predictors.stratum, None]
        intercepts = self._intercepts[predictors.arm] + offsets
        return np.asarray(values @ self._coef + intercepts)


class _Solver:
    """Newton's method on the (row, period) pairs that have a positive weight."""

    def __init__(
        self,
        predictors: Predictors,
        response: FloatArray,
        weight: FloatArray,
        is_logistic: bool,
    ) -> None:
        self.is_logistic, self.shape = is_logistic, weight.shape
        n_periods = weight.shape[1]
        self.row, self.period = np.nonzero(weight)
        self.response = response[self.row, self.period]
        self.weight = weight[self.row, self.period]
        self.contrasts = _make_contrasts(predictors.n_arms)[predictors.arm]
        trends = [np.ones(n_periods), np.linspace(-1, 1, n_periods)]
        self.trends = np.column_stack(trends[:n_periods])

        self.cell = predictors.arm[self.row] * n_periods + self.period
        n_pairs, n_cells = len(self.row), predictors.n_arms * n_periods
        self.cell_indicators = sparse.csc_array(
            (np.ones(n_pairs), self.cell, np.arange(n_pairs + 1)), (n_cells, n_pairs)
        )
        # A pseudo-observation keeps the intercept of a cell with no event finite.
        total = self.weight * self.response
        mean = (self.cell_indicators @ total + 0.01) / (
            self.cell_indicators @ self.weight + 0.02
        )
        self.intercepts = logit(mean) if is_logistic else mean
        self.linear_predictor = self.intercepts[self.cell]
        self.stratum = predictors.stratum[self.row]
        self.stratum_effects = np.zeros(predictors.n_strata)
        self.stratum_variance = 0.1

        self.update_residuals()
        covariates = predictors.covariates
        statistics = self.compute_score_statistics(covariates, covariates**2)
        ranking = np.argsort(-statistics.max(axis=(1, 2)), kind="stable")
        self.basis, self.values = fit_basis(covariates, ranking)
        self.squares = self.values**2
        self.n_columns = covariates.shape[1]

        self.terms = np.empty((0, 3), dtype=np.intp)
        self.design = np.empty((n_pairs, 0))
        self.group = np.empty(0, dtype=np.intp)
        self.coef, self.variance = np.empty(0), np.empty(0)
        self.is_candidate = np.ones((self.values.shape[1], *statistics.shape[1:]), bool)

    def run_iterations(self) -> None:
        """Alternate between selecting terms and updating the coefficients."""
        for contrasts in ([0], range(1, self.contrasts.shape[1])):
            terms = [(j, k, 0) for j in range(self.n_columns) for k in contrasts]
            if 0 < len(terms) <= _MAX_RIDGE_TERMS:
                self.add_group(np.array(terms), 0.1 / len(terms))
        for iteration in range(_MAX_ITERATIONS):
            has_new_terms = iteration < _SELECTION_ITERATIONS and self.select_terms()
            change = self.update_coefficients() + self.update_stratum_effects()
            if change < _TOLERANCE and not has_new_terms:
                break

    def update_residuals(self) -> None:
        """Compute the log-likelihood's gradient and curvature in each pair."""
        if self.is_logistic:
            mean = expit(self.linear_predictor)
            self.residual = self.weight * (self.response - mean)
            self.curvature = self.weight * mean * (1 - mean)
        else:
            error = self.response - self.linear_predictor
            variance = (self.weight @ error**2 + 1) / (self.weight.sum() + 1)
            self.curvature = self.weight / variance
            self.residual = self.curvature * error

    def compute_score_statistics(
        self, values: FloatArray, squares: FloatArray
    ) -> FloatArray:
        """Return chi-squared statistics, (n_functions, n_contrasts, n_trends)."""
        residual, curvature = np.zeros((2, *self.shape))
        residual[self.row, self.period] = self.residual
        curvature[self.row, self.period] = self.curvature
        scores = self.contrasts[:, :, None] * (residual @ self.trends)[:, None]
        expected = (
            self.contrasts[:, :, None] ** 2 * (curvature @ self.trends**2)[:, None]
        )
        flat = scores.reshape(len(scores), -1)
        # The empirical variance guards against rare events and unequal weights.
        variance = np.maximum(
            squares.T @ expected.reshape(flat.shape), squares.T @ flat**2
        )
        statistics = (values.T @ flat) ** 2 / (variance + 1e-12)
        return np.asarray(statistics.reshape(-1, *scores.shape[1:]))

    def select_terms(self) -> bool:
        """Add the most significant candidates, and return whether there were any."""
        statistics = self.compute_score_statistics(self.values, self.squares)
        # Linear terms with no trend are few and likely, so their threshold is lower.
        excess = statistics - 2 * np.log(statistics.size) - 1
        linear = np.s_[: self.n_columns, :, 0]
        excess[linear] = statistics[linear] - 2 * np.log(self.n_columns) - 2
        excess[~self.is_candidate] = 0
        best = np.argsort(-excess, axis=None, kind="stable")[:_MAX_TERMS_PER_ITERATION]
        best = best[excess.flat[best] > max(0, excess.max() / 4)]
        self.is_candidate.flat[best] = False
        for term in np.transpose(np.unravel_index(best, excess.shape)):
            self.add_group(term[None], 0.25)
        return len(best) > 0

    def add_group(self, terms: IntArray, variance: float) -> None:
        """Append (function, contrast, trend) terms that share a prior variance."""
        function, contrast, trend = terms.T
        columns = (self.values[:, function] * self.contrasts[:, contrast])[self.row]
        columns *= self.trends[:, trend][self.period]
        self.design = np.hstack([self.design, columns])
        self.terms = np.vstack([self.terms, terms])
        self.coef = np.append(self.coef, np.zeros(len(terms)))
        self.group = np.append(self.group, np.full(len(terms), len(self.variance)))
        self.variance = np.append(self.variance, variance)

    def update_coefficients(self) -> float:
        """Take a Newton step with the intercepts profiled out; return its RMS size."""
        weighted = self.design * self.curvature[:, None]
        cell_curvature = self.cell_indicators @ self.curvature + 0.01
        cell_sums = self.cell_indicators @ weighted
        cell_means = cell_sums / cell_curvature[:, None]
        cell_residual = self.cell_indicators @ self.residual
        hessian = self.design.T @ weighted - cell_sums.T @ cell_means
        gradient = self.residual @ self.design - cell_residual @ cell_means

        step = self.solve_ridge(hessian, gradient + hessian @ self.coef) - self.coef
        intercept_step = cell_residual / cell_curvature - cell_means @ step
        change = self.design @ step + intercept_step[self.cell]
        damping = _MAX_STEP / np.abs(change).max(initial=_MAX_STEP)
        self.coef += damping * step
        self.intercepts += damping * intercept_step
        return self.shift_linear_predictor(damping * change)

    def solve_ridge(self, hessian: FloatArray, target: FloatArray) -> FloatArray:
        """Return the posterior mean, while updating the groups' prior variances."""
        max_variance = _MAX_VARIANCE / np.bincount(self.group)
        for _ in range(3):
            precision = 1 / self.variance[self.group]
            covariance = np.linalg.inv(hessian + np.diag(precision))
            coef = covariance @ target
            degrees_of_freedom = 1 - precision * covariance.diagonal()
            variance = np.bincount(self.group, coef**2) / np.maximum(
                np.bincount(self.group, degrees_of_freedom), 1e-12
            )
            self.variance = variance.clip(_MIN_VARIANCE, max_variance)
        return np.asarray(coef)

    def update_stratum_effects(self) -> float:
        """Take a Newton step in the strata's random intercepts; return its RMS size."""
        effects = self.stratum_effects
        if len(effects) < 2:
            return 0.0
        curvature = np.bincount(self.stratum, self.curvature, len(effects))
        residual = np.bincount(self.stratum, self.residual, len(effects))
        for _ in range(10):
            precision = curvature + 1 / self.stratum_variance
            updated = (residual + curvature * effects) / precision
            variance = updated @ updated / (np.sum(curvature / precision) + 1e-12)
            self.stratum_variance = min(
                max(float(variance), _MIN_VARIANCE), _MAX_VARIANCE
            )
        step = (updated - effects).clip(-1, 1)
        effects += step
        return self.shift_linear_predictor(step[self.stratum])

    def shift_linear_predictor(self, change: FloatArray) -> float:
        """Add `change`, and return its root mean square, weighted by curvature."""
        self.linear_predictor = self.linear_predictor + change
        self.update_residuals()
        return float(
            np.sqrt(self.curvature @ change**2 / (self.curvature.sum() + 1e-12))
        )


def _make_contrasts(n_arms: int) -> FloatArray:
    """Return a column of ones and the arm contrasts; the last row is an unseen arm."""
    centered = np.vstack([np.eye(n_arms) - 1 / n_arms, np.zeros(n_arms)])
    # With 2 arms, the second contrast would duplicate the first.
    n_contrasts = n_arms if n_arms > 2 else n_arms - 1
    return np.column_stack([np.ones(n_arms + 1), centered[:, :n_contrasts]])
