"""The rule on the architecture page works with only the public API."""

import re
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from skitr import (
    CompositeOutcome,
    CompositeRule,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    compare_rules,
    make_target,
)
from skitr.datasets import make_smart
from tests.rule_contract import RuleContract
from tests.support import make_crossover_trial

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
SOURCE = re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
# Defined in this module, the class can be pickled.
exec(SOURCE, globals())
WeightedRidge = globals()["WeightedRidge"]


def test_custom_rule_example_imports_only_from_top_level_package():
    assert re.findall(r"^from (skitr\S*) import", SOURCE, re.MULTILINE) == ["skitr"]


class TestWeightedRidge(RuleContract):
    rule = WeightedRidge()


def test_custom_rule_uses_block_shortcut_and_ranks_first_in_compare_rules():
    X, y = make_crossover_trial()
    jackknife = JackknifeValueScorer(WeightedRidge(), n_repeats=0).fit(X, y)
    assert (jackknife.method_, jackknife.n_refits_) == ("blocks", 0)
    assert jackknife.value_ > 0.9
    rules, model = {"mine": WeightedRidge()}, QLearner("linear")
    result = compare_rules(X, y, rules, outcome_model=model, n_repeats=2)
    assert (result.best_name, result.p_value < 0.01) == ("mine", True)


def test_custom_rule_works_in_composite_rule():
    X, y = make_crossover_trial()
    outcomes = {"cured": y["outcome"], "pain": X["x"] / 100 - y["outcome"]}
    Y = make_target(
        outcomes, y["treatment"], propensity="randomized", lower_is_better=["pain"]
    )
    rule = CompositeRule(WeightedRidge(), CompositeOutcome(criterion="standardized"))
    assert rule.fit(X, Y).predict(X).tolist() == ["a"] * 60 + ["b"] * 60


def test_custom_rule_works_in_multi_stage_rule():
    trial, population = make_smart(1000), make_smart(5000, random_state=1)
    regime = MultiStageRule(WeightedRidge()).fit(trial.X, trial.y)
    assert population.share_of_gain(regime) > 0.8


def make_rule_with_transformed_scores(transform):
    class TransformedScoresRule(WeightedRidge):
        def _score_arms(self, X):
            return transform(super()._score_arms(X))

    return TransformedScoresRule()


@pytest.mark.parametrize("part", [(..., slice(1, None)), (..., 1), slice(1)], ids=str)
def test_predict_raises_if_score_arms_returns_wrong_shape(part):
    X, y = make_crossover_trial()
    rule = make_rule_with_transformed_scores(lambda scores: scores[part]).fit(X, y)
    with pytest.raises(
        ValueError, match=r"TransformedScoresRule._score_arms .* shape \(120, 2\)"
    ):
        rule.predict(X)


def test_predict_accepts_nested_lists_from_score_arms():
    X, y = make_crossover_trial()
    rule = make_rule_with_transformed_scores(lambda scores: scores.tolist()).fit(X, y)
    assert_array_equal(rule.predict(X), WeightedRidge().fit(X, y).predict(X))
