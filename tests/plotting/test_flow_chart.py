from itertools import combinations

import matplotlib.pyplot as plt
import pytest
from sklearn.pipeline import make_pipeline

from skitr import DecisionList, PolicyTree, TableEncoder
from skitr.plotting import plot_flow_chart
from tests.display_support import (
    LINEAR,
    OUTCOME,
    make_randomized_target,
    make_trial_with_special_characters,
)
from tests.plotting.support import assert_no_clipping_or_overlap


def fit_interpretable_rule(kind):
    X, frame, arm = make_trial_with_special_characters()
    X = X.round(1)
    rule = {
        "ten clauses": DecisionList(
            LINEAR, width_reward=0, condition_cost=0, min_share=0.004
        ),
        "one clause": DecisionList(LINEAR, 1),
        "depth 2": PolicyTree(LINEAR, 2),
        "depth 3": PolicyTree(LINEAR, 3),
    }[kind]
    return rule.fit(X, make_randomized_target(frame[OUTCOME], arm))


@pytest.mark.parametrize("kind", ["ten clauses", "one clause", "depth 2", "depth 3"])
def test_plot_flow_chart_nodes_and_edges_match_to_frame(kind):
    rule = fit_interpretable_rule(kind)
    ax, nodes = plot_flow_chart(rule), rule.to_frame()
    assert kind != "ten clauses" or len(nodes) == 19
    assert_no_clipping_or_overlap(ax, ax.texts)
    boxes = [patch.get_bbox() for patch in ax.patches]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for node, patch, text in zip(
        nodes.itertuples(), ax.patches, ax.texts, strict=False
    ):
        expected = node.condition or f"{node.arm} {node.n_subjects} subject"
        assert "".join(text.get_text().split()).startswith("".join(expected.split()))
        assert all(
            patch.get_window_extent().contains(*p)
            for p in text.get_window_extent().corners()
        )
    arrows, labels = ax.texts[len(nodes) : -1 : 2], ax.texts[len(nodes) + 1 :: 2]
    for node, arrow, label in zip(nodes[1:].itertuples(), arrows, labels, strict=True):
        start = ax.lines[node.Index - 1].get_xydata()[0] if ax.lines else arrow.xyann
        assert boxes[node.parent].padded(0.01).contains(*start)
        assert boxes[node.Index].padded(0.01).contains(*arrow.xy)
        assert label.get_text() == node.branch


def test_plot_flow_chart_scales_text_to_fit_ax():
    ax = plt.subplots(figsize=(4, 4))[1]
    assert_no_clipping_or_overlap(
        plot_flow_chart(fit_interpretable_rule("ten clauses"), ax=ax), ax.texts
    )


def test_plot_flow_chart_rejects_pipeline_with_transformer():
    with pytest.raises(TypeError, match=r"pipeline\[-1\]"):
        plot_flow_chart(
            make_pipeline(TableEncoder(), fit_interpretable_rule("one clause"))
        )
