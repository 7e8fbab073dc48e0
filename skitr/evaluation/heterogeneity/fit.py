"""One cross-fit of a rule and the outcome model, and the tests that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from skitr.data.outcomes.observation import Censoring
from skitr.evaluation.comparison import LEVEL
from skitr.evaluation.effect_study import EffectStudy
from skitr.evaluation.heterogeneity.modifiers import (
    compute_modifier_p_values,
    tabulate_modifiers,
)
from skitr.evaluation.heterogeneity.predictions import N_GROUPS, PredictedEffects
from skitr.evaluation.heterogeneity.score_test import compute_score_p_value
from skitr.evaluation.heterogeneity.sign_flips import compute_prognosis
from skitr.evaluation.heterogeneity.terms import Covariates
from skitr.evaluation.subgroups.partitions import Partition
from skitr.evaluation.subgroups.table import tabulate_partition
from skitr.evaluation.values import CrossFitValues
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.distribution import N_NULL_DRAWS
from skitr.inference.effects import ESTIMATE_COLUMNS
from skitr.inference.estimate import Estimate
from skitr.inference.multiple_testing import adjust_holm
from skitr.inference.subgroup_means import SubgroupMeans
from skitr.reporting.views import RATIO_COLUMNS
from skitr.resampling.cross_fitting import ModelRole
from skitr.resampling.folds import N_FOLDS, make_k_fold
from skitr.rules.effects import predict_fold_effects
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, IntArray

_ARMS, _EFFECTS = ModelRole("the rule"), ModelRole("the rule's predicted effects")
# The calibration tests' share of the global test's level.
_CALIBRATION_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class HeterogeneityFit:
    """The AIPW scores, and a rule's out-of-fold effects and recommended arms.

    `effects` has an entry for each of the study's `treated_arms`, and `recommended` has
    shape (n_repeats, n_samples).
    """

    study: EffectStudy
    nuisance: NuisanceEstimates
    effects: list[PredictedEffects]
    recommended: IntArray
    seed: int
    n_draws: int = N_NULL_DRAWS

    @classmethod
    def from_study(
        cls,
        study: EffectStudy,
        rule: Estimator,
        outcome_model: Estimator | None,
        n_repeats: int,
        seed: int,
        workers: Workers,
    ) -> Self:
        """Cross-fit both models; if they are equal, each fold has a single fit."""
        cv, reference = (
            make_k_fold(study.data, seed, n_repeats=n_repeats),
            study.reference,
        )
        predict = partial(predict_fold_effects, rule, study.data.arms[reference])
        nuisance, result = study.cross_fit(
            cv, seed, workers, {_EFFECTS: predict, _ARMS: rule}, outcome_model
        )
        by_arm = np.moveaxis(result.predictions[_EFFECTS], -1, 0)
        effects = [
            PredictedEffects(nuisance, arm, reference, by_arm[arm], cv.assignments)
            for arm in study.treated_arms
        ]
        return cls(study, nuisance, effects, result.predictions[_ARMS], seed)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """The calibration slope, by arm."""
        table = self.tabulate_by_arm(PredictedEffects.tabulate_calibration)
        return table.droplevel(1).reindex(columns=ESTIMATE_COLUMNS)

    def compute_global_p_value(self) -> float:
        """Test the null that every effect is constant, by weighted Bonferroni.

        The score test needs no training rows. The calibration tests add the shapes that
        only the rule can represent.
        """
        score = compute_score_p_value(
            self._covariates, self.nuisance, self.n_draws, self.seed
        )
        calibration = len(self.effects) * float(self.calibration["p_value"].min())
        shares = 1 - _CALIBRATION_SHARE, _CALIBRATION_SHARE
        return min(score / shares[0], calibration / shares[1], 1.0)

    def compute_best_arm_p_value(self) -> float:
        """Test whether the rule beats every single arm, as `compare_rules` does."""
        data, nuisance = self.study.data, self.nuisance
        learned = Estimate.from_scores(
            nuisance.compute_rule_scores(self.recommended), data
        )
        fixed = [
            Estimate.from_scores(s, data) for s in nuisance.compute_aipw_scores().T
        ]
        values = CrossFitValues([learned], fixed, [self.recommended], nuisance, N_FOLDS)
        return values.compute_p_value(np.array([False]), self.seed)

    def compute_modifier_p_values(self) -> dict[int, float]:
        """Return the covariates' adjusted p-values by column index, strongest first."""
        return compute_modifier_p_values(
            self._covariates, self.nuisance, self.n_draws, self.seed
        )

    def tabulate_modifiers(self) -> pd.DataFrame:
        """Return a row per covariate, strongest first."""
        p_values, reference = self.compute_modifier_p_values(), self.study.reference
        return tabulate_modifiers(self._covariates, self.nuisance, reference, p_values)

    def tabulate_average_effects(self) -> pd.DataFrame:
        """Return each arm's effect in all rows, as `estimate_subgroup_effects` does."""
        study, partition = self.study, Partition.from_all_rows(len(self.study.data))
        table = self._tabulate_partition(partition).set_axis(self._arm_index)
        table = table.drop(columns=["subgroup", "arm"])
        table.insert(len(ESTIMATE_COLUMNS), "p_holm", adjust_holm(table["p_value"]))
        if study.data.is_binary and not isinstance(study.data.mechanism, Censoring):
            means = SubgroupMeans(self.nuisance, partition.codes)
            table[RATIO_COLUMNS] = [
                means.compute_ratio_interval(0, arm, study.reference, LEVEL)
                for arm in study.treated_arms
            ]
            # Without events in an arm, its adjusted risk is the model's noise alone.
            has_events = table[["events_arm", "events_reference"]].all(axis=1)
            table.loc[~has_events, RATIO_COLUMNS] = np.nan
        return table

    def tabulate_prognosis_groups(self) -> pd.DataFrame:
        """Return the effects in each quarter of the predicted reward, lowest first."""
        prognosis = compute_prognosis(self.nuisance)
        cuts = np.quantile(
            prognosis,
            np.arange(1, N_GROUPS) / N_GROUPS,
            weights=self.study.data.relative_weights,
            method="inverted_cdf",
        )
        labels = [str(k + 1) for k in range(N_GROUPS)]
        partition = Partition.from_codes("group", labels, cuts.searchsorted(prognosis))
        table = self._tabulate_partition(partition)
        table["group"] = table.pop("subgroup").astype(int)
        return table.set_index(["arm", "group"]).sort_index()

    def tabulate_by_arm(
        self, tabulate: Callable[[PredictedEffects], pd.DataFrame]
    ) -> pd.DataFrame:
        """Stack each arm's table, under an outer index level for the arm."""
        return pd.concat(map(tabulate, self.effects), keys=self._arm_index)

    def _tabulate_partition(self, partition: Partition) -> pd.DataFrame:
        table = tabulate_partition(
            self.nuisance, partition, self.study.reference, LEVEL
        )
        # Prognosis groups depend on the outcomes, which inflates the tests' size.
        return table.drop(columns=["variable", *table.filter(like="interaction")])

    @cached_property
    def _covariates(self) -> Covariates:
        return Covariates(self.study.X)

    @property
    def _arm_index(self) -> pd.Index:
        labels = self.study.data.arms[self.study.treated_arms].tolist()
        return pd.Index(labels, name="arm", tupleize_cols=False)
