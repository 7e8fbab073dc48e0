"""Individualized treatment rules, in the style of scikit-learn.

Start with `make_target` and `compare_rules`.
"""

from skitr.analysis.compare import compare_rules
from skitr.analysis.heterogeneity import HeterogeneityResult, evaluate_heterogeneity
from skitr.analysis.libraries import candidate_rules
from skitr.analysis.multi_outcome import MultiOutcomeComparison
from skitr.analysis.result import RuleComparison
from skitr.composite.importance import variable_importance
from skitr.composite.nested_r2 import CompositeR2, cross_validate_composite
from skitr.composite.rule import CompositeRule
from skitr.composite.transformer import CompositeOutcome
from skitr.data.checks.positivity import UnavailableArmError
from skitr.data.outcomes.survival import SurvivalOutcome
from skitr.data.propensity import ReceivedPropensity
from skitr.data.stage_design import Stage
from skitr.data.stage_target import make_stage_target
from skitr.data.target import make_target
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.cross_validated_effects import cross_val_effects
from skitr.evaluation.fixed_value import ValueEstimate, evaluate_rule
from skitr.evaluation.gain.curve import GainCurve
from skitr.evaluation.gain.estimate import cross_validate_gain, evaluate_gain
from skitr.evaluation.gain.scorer import GainScorer
from skitr.evaluation.generalization.adaptive import adaptive_interval
from skitr.evaluation.generalization.fixed import fixed_interval
from skitr.evaluation.generalization.learning_curve import (
    LearningCurve,
    estimate_learning_curve,
)
from skitr.evaluation.generalization.linear import LinearDecision
from skitr.evaluation.generalization.projection import (
    ProjectionInterval,
    ProjectionTest,
    projection_interval,
)
from skitr.evaluation.generalization.results import LinearPerformance, Performance
from skitr.evaluation.jackknife import JackknifeValueScorer
from skitr.evaluation.overlap.diagnostics import check_overlap
from skitr.evaluation.overlap.report import OverlapReport
from skitr.evaluation.search import ValueSearchCV
from skitr.evaluation.stability import StabilityResult, evaluate_stability
from skitr.evaluation.subgroups.effects import estimate_subgroup_effects
from skitr.inference.estimate import PairedTest
from skitr.inference.ipw import NoFollowersError
from skitr.metrics.value import value_scorer
from skitr.nuisance.propensity.estimate import estimate_propensity
from skitr.preprocessing.encoder import TableEncoder
from skitr.preprocessing.on_outcome import OnOutcome
from skitr.regressors.bart.regressor import BARTRegressor
from skitr.regressors.elastic_net import TunedElasticNet
from skitr.regressors.kernel_ridge import TunedKernelRidge
from skitr.regressors.reinforcement_trees.forest import ReinforcementLearningTrees
from skitr.regressors.super_learner.comparison import cross_validate_super_learner
from skitr.regressors.super_learner.estimators import (
    SuperLearner,
    SuperLearnerClassifier,
)
from skitr.resampling.shortcuts import register_block_shortcut
from skitr.resampling.splitters import ArmKFold
from skitr.rules.base import BaseRule
from skitr.rules.budget.allocation import allocate_budget
from skitr.rules.budget.rule import BudgetedRule
from skitr.rules.decision_list.rule import DecisionList
from skitr.rules.effect_regressor import EffectRegressor
from skitr.rules.effects import predict_effect_interval, predict_effects
from skitr.rules.fixed import FixedRule
from skitr.rules.meta_learners.dr_learner import DRLearner
from skitr.rules.meta_learners.r_learner import RLearner
from skitr.rules.meta_learners.x_learner import XLearner
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.rules.policy_tree.rule import PolicyTree
from skitr.rules.q_learner import QLearner
from skitr.rules.residual_weighted.learner import ResidualWeightedLearner
from skitr.rules.stacking import StackedRule
from skitr.utils.version import __version__ as __version__

__all__ = [
    "ArmKFold",
    "BARTRegressor",
    "BaseRule",
    "BudgetedRule",
    "CompositeOutcome",
    "CompositeR2",
    "CompositeRule",
    "DRLearner",
    "DecisionList",
    "EffectRegressor",
    "FixedRule",
    "GainCurve",
    "GainScorer",
    "HeterogeneityResult",
    "JackknifeValueScorer",
    "LearningCurve",
    "LinearDecision",
    "LinearPerformance",
    "MultiOutcomeComparison",
    "MultiStageRule",
    "NoFollowersError",
    "OnOutcome",
    "OverlapReport",
    "PairedTest",
    "Performance",
    "PolicyTree",
    "ProjectionInterval",
    "ProjectionTest",
    "QLearner",
    "RLearner",
    "ReceivedPropensity",
    "ReinforcementLearningTrees",
    "ResidualWeightedLearner",
    "RuleComparison",
    "StabilityResult",
    "StackedRule",
    "Stage",
    "SuperLearner",
    "SuperLearnerClassifier",
    "SurvivalOutcome",
    "TableEncoder",
    "TreatmentData",
    "TunedElasticNet",
    "TunedKernelRidge",
    "UnavailableArmError",
    "ValueEstimate",
    "ValueSearchCV",
    "XLearner",
    "adaptive_interval",
    "allocate_budget",
    "candidate_rules",
    "check_overlap",
    "compare_rules",
    "cross_val_effects",
    "cross_validate_composite",
    "cross_validate_gain",
    "cross_validate_super_learner",
    "estimate_learning_curve",
    "estimate_propensity",
    "estimate_subgroup_effects",
    "evaluate_gain",
    "evaluate_heterogeneity",
    "evaluate_rule",
    "evaluate_stability",
    "fixed_interval",
    "make_stage_target",
    "make_target",
    "predict_effect_interval",
    "predict_effects",
    "projection_interval",
    "register_block_shortcut",
    "value_scorer",
    "variable_importance",
]
