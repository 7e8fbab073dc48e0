"""Interpretable rules as flow chart data."""

from typing import Any

import pandas as pd

from skitr.reporting.views import FlowChart
from skitr.rules.interpretable.rule import InterpretableRule
from skitr.rules.interpretable.unwrap import get_description_notes, unwrap_rule
from skitr.rules.multi_stage.rule import MultiStageRule
from skitr.utils.types import Estimator


def is_interpretable(rule: Estimator) -> bool:
    """Return whether a rule is a list or a tree, at every stage if it has several."""
    rule = unwrap_rule(rule)
    if not isinstance(rule, MultiStageRule):
        return isinstance(rule, InterpretableRule)
    if hasattr(rule, "rules_"):
        parts = [part for stage in rule.rules_.values() for part in stage.values()]
    elif isinstance(rule.rules, list | tuple):
        parts = list(rule.rules)
    else:
        parts = [rule.rules]
    return all(map(is_interpretable, parts))


def build_flow_charts(rule: Estimator) -> list[FlowChart]:
    """Return a chart per decision point, or none if all of them are black boxes."""
    rule = unwrap_rule(rule)
    by_stage = rule.rules_ if isinstance(rule, MultiStageRule) else {None: {(): rule}}
    charts = []
    for stage, by_options in by_stage.items():
        for options, part in by_options.items():
            part, steps, notes = unwrap_rule(part), None, []
            if is_interpretable(part):
                steps = _collect_steps(part.to_frame(), 0)
                notes = get_description_notes(part)
            charts.append(FlowChart(stage, options, steps, notes))
    return charts if any(chart.steps for chart in charts) else []


def _collect_steps(nodes: pd.DataFrame, node: int) -> list[dict[str, Any]]:
    """List the nodes along the "no" branches; each "yes" branch is a nested list."""
    steps = []
    while (row := nodes.loc[node])["condition"] is not None:
        children = nodes[nodes["parent"] == node]
        child = dict(zip(children["branch"], children.index, strict=True))
        steps.append({**row, "yes": _collect_steps(nodes, child["yes"])})
        node = child["no"]
    return [*steps, {**row, "yes": None}]
