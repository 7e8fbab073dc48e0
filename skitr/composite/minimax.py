"""The weights whose rule maximizes the minimum value percentile over the outcomes."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from skitr.composite.lattice import (
    Point,
    find_best_point,
    make_coarse_lattice,
    make_edge,
    normalize_point,
)
from skitr.composite.outcomes import Weighting
from skitr.data.checks.leakage import parse_training_target
from skitr.data.min_benefit import has_min_benefit
from skitr.data.target import select_outcome
from skitr.data.treatment_data import TreatmentData
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import ReferenceDistribution
from skitr.inference.estimate import Estimate
from skitr.inference.ipw import NoFollowersError, estimate_hajek_value
from skitr.inference.net_value import subtract_min_benefit
from skitr.inference.variance import compute_variance_of_mean
from skitr.nuisance.out_of_fold import predict_fold_rewards
from skitr.resampling.cross_fitting import cross_fit
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.folds import check_can_be_split, make_k_fold
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import JackknifeJob
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, IntArray, Table, Target

# The level of each outcome's test for a treatment effect.
_ALPHA = 0.05
# Standardized values are rounded, so that the outcomes' units cannot break ties.
_DECIMALS = 9


@dataclass(frozen=True)
class MinimaxSettings:
    """The parameters of the search, as in `CompositeOutcome`."""

    q_learner: Estimator
    percentiles: str
    lattice: str
    refit: bool
    n_folds: int
    seed: int
    workers: Workers

    def predict_held_out(self, X: Table, y: Target) -> FloatArray:
        """Score the arms by a leave-one-out shortcut, or else by cross-fitting."""
        data, workers = TreatmentData.from_target(y), Workers(1, verbose=False)
        job = JackknifeJob(FitCache(X, y), data, np.arange(len(y)), self.seed, workers)
        result = try_shortcut(self.q_learner, job)
        scores = result.scores if result else np.full((len(y), len(data.arms)), np.nan)
        if len(rows := np.flatnonzero(np.isnan(scores).any(axis=1))):
            cv = make_k_fold(data, self.seed, n_folds=self.n_folds, rows=rows)
            predict = {"": partial(predict_fold_rewards, self.q_learner)}
            refits = cross_fit(predict, X, y, cv=cv, data=data, workers=workers)
            scores[rows] = refits.predictions[""][0]
        return scores

    def refit_arms(self, X: Table, y: Target, weighting: Weighting) -> IntArray:
        """Return the held-out recommendations of a rule fitted on a composite."""
        return _select_best_arms(self.predict_held_out(X, weighting.to_target(y)))


class MinimaxSearch:
    """A lattice search, by held-out values, over the outcomes with an effect."""

    def __init__(
        self, settings: MinimaxSettings, X: Table, y: Target, equal: Weighting
    ) -> None:
        self._settings, self._X, self._y, self._equal = settings, X, y, equal
        check_can_be_split(parse_training_target(select_outcome(y, equal.names[0]), X))
        vertices = np.eye(len(equal.names))
        targets = [equal.replace_weights(weights).to_target(y) for weights in vertices]
        datasets = [TreatmentData.from_target(target) for target in targets]
        predict = partial(settings.predict_held_out, X)
        self._scores = np.array(settings.workers.map(predict, targets, "Jackknife"))
        self._active = np.ones(len(targets), dtype=bool)
        if settings.percentiles == "lattice":
            affected = [self._has_effect(j, data) for j, data in enumerate(datasets)]
            self._active = np.array(affected) | (not any(affected))
        # Without groups, no estimate computes degrees of freedom, which are slow.
        self._nuisances = [NuisanceEstimates(replace(d, groups=None)) for d in datasets]
        self._groups = datasets[0].groups
        self._refitted: dict[Point, IntArray] = {}
        self._results: dict[Point, tuple[FloatArray, FloatArray]] = {}

    def find_weights(self) -> tuple[FloatArray, pd.DataFrame]:
        """Return the best standardized weights, and the table `search_results_`."""
        best = find_best_point(self._evaluate_coarse_lattice(), self._compute_sort_keys)
        values, percentiles = np.transpose(list(self._results.values()), (1, 0, 2))
        equal = self._equal
        value_name = "net_value" if has_min_benefit(self._y) else "value"
        blocks = {
            "weight": [self._compute_weights(point) for point in self._results],
            value_name: equal.center + equal.signs * equal.scale * values,
            "percentile": np.where(self._active, percentiles, np.nan),
        }
        frames = {k: pd.DataFrame(v, columns=equal.names) for k, v in blocks.items()}
        return self._compute_weights(best), pd.concat(frames, axis=1)

    def _compute_weights(self, point: Point) -> FloatArray:
        weights = np.zeros(len(self._active))
        weights[self._active] = normalize_point(point)
        if self._settings.lattice == "raw":
            weights *= self._equal.scale
        return np.asarray(weights / weights.sum())

    def _evaluate_coarse_lattice(self) -> list[Point]:
        """Return the coarse points, and set each outcome's reference distribution.

        That is its values on the edge from its vertex to the vertex where its value is
        lowest. Ranks in the whole lattice would favor a majority of correlated
        outcomes, whose common rule covers most of it.
        """
        active = np.flatnonzero(self._active)
        size = len(active)
        vertices = [make_edge(k, k, size)[0] for k in range(size)]
        values = np.nan_to_num(self._estimate_values(vertices)[:, active], nan=-np.inf)
        np.fill_diagonal(values, np.inf)
        edges = [make_edge(k, j, size) for k, j in enumerate(values.argmin(axis=0))]
        coarse = list(dict.fromkeys(chain(make_coarse_lattice(size), *edges)))

        values = self._estimate_values(coarse)
        if np.isnan(values).all():
            raise NoFollowersError(
                "No subject received the recommended arm under any outcome weights."
            )
        self._max_values, best = np.nanmax(values, axis=0), np.nanargmax(values, axis=0)
        self._max_influence = np.array(
            [self._estimate_point(coarse[k])[1][j] for j, k in enumerate(best)]
        )
        references = [nuisance.data.reward for nuisance in self._nuisances]
        weights = [nuisance.data.sample_weight for nuisance in self._nuisances]
        if self._settings.percentiles == "lattice":
            for j, edge in zip(active, edges, strict=True):
                rows = [*map(coarse.index, edge), best[j]]
                references[j], weights[j] = values[rows, j], None
        self._references = list(
            map(_compute_midranks, references, weights, strict=True)
        )
        return coarse

    def _compute_sort_keys(self, points: list[Point]) -> list[tuple[float, ...]]:
        """Order by the sorted percentiles (leximin), then by the weights' variance."""
        new = [point for point in points if point not in self._results]
        self._refit_points(new)
        self._results |= {point: self._evaluate_point(point) for point in new}
        return [
            (
                *sorted(self._results[point][1][self._active].tolist()),
                -round(float(np.var(normalize_point(point))), _DECIMALS),
            )
            for point in points
        ]

    def _refit_points(self, points: list[Point]) -> None:
        if self._settings.refit:
            new = [point for point in points if point not in self._refitted]
            weights = [self._compute_weights(point) for point in new]
            weightings = [self._equal.replace_weights(each) for each in weights]
            refit = partial(self._settings.refit_arms, self._X, self._y)
            arms = self._settings.workers.map(refit, weightings, "Trying weights")
            self._refitted.update(zip(new, arms, strict=True))

    def _estimate_values(self, points: list[Point]) -> FloatArray:
        self._refit_points(points)
        return np.array([self._estimate_point(point)[0] for point in points])

    def _estimate_point(self, point: Point) -> tuple[FloatArray, FloatArray]:
        """Return each outcome's net Hájek value and influence function at a point."""
        if (arms := self._refitted.get(point)) is None:
            # By linearity, the composite's predictions combine those of the outcomes.
            weights = self._compute_weights(point)
            arms = _select_best_arms(np.tensordot(weights, self._scores, axes=1))
        try:
            estimates = [
                subtract_min_benefit(
                    estimate_hajek_value(each, arms), each.data, arms, 1
                )
                for each in self._nuisances
            ]
        except NoFollowersError:
            return np.full(len(self._scores), np.nan), np.zeros(self._scores.shape[:2])
        values = np.round([each.value for each in estimates], _DECIMALS)
        return values, np.concatenate([each.influence for each in estimates])

    def _evaluate_point(self, point: Point) -> tuple[FloatArray, FloatArray]:
        """Return each outcome's value and percentile."""
        values, influence = self._estimate_point(point)
        pairs = zip(values, self._references, strict=True)
        # fmax replaces NaN by 0, and is faster than nan_to_num.
        percentiles = np.fmax([np.interp(v, *ranks) for v, ranks in pairs], 0)
        if self._settings.percentiles == "lattice":
            # Ranks would magnify noise, so values within 1 SE of the maximum tie.
            difference = influence - self._max_influence
            std_errors = np.sqrt(compute_variance_of_mean(difference, self._groups))
            percentiles[values >= self._max_values - std_errors] = 1
        return values, np.round(percentiles, _DECIMALS)

    def _has_effect(self, index: int, data: TreatmentData) -> bool:
        """Test an outcome's rule against the other rules and arms (Bonferroni)."""
        fixed = np.indices((len(data.arms), len(data)))[0]
        rules = np.vstack([_select_best_arms(self._scores), fixed])
        scores = NuisanceEstimates(data, self._scores[index]).compute_rule_scores(rules)
        normal, alpha = ReferenceDistribution(), _ALPHA / (len(rules) - 1)
        gains = (Estimate.from_scores(scores[index] - s, data, normal) for s in scores)
        return any(gain.compute_t_test().p_value < alpha for gain in gains)


def _select_best_arms(scores: FloatArray) -> IntArray:
    return np.asarray(np.round(scores, _DECIMALS).argmax(axis=-1), dtype=np.int8)


def _compute_midranks(
    reference: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct values, and their midranks as fractions."""
    is_valid = ~np.isnan(reference)
    values, codes = np.unique(reference[is_valid], return_inverse=True)
    counts = np.bincount(codes, None if weights is None else weights[is_valid])
    return values, (np.cumsum(counts) - counts / 2) / counts.sum()
