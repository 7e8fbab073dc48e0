"""from_json restores saved rules, and rejects invalid documents."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skitr import DecisionList, PolicyTree, make_target
from tests.rules.interpretable.support import (
    assert_exports_match_predict,
    fit_decision_list,
)

# Never regenerate these files: they test backward compatibility.
LIST_V1_PATH = Path(__file__).with_name("decision_list_v1.json")
TREE_V1_PATH = LIST_V1_PATH.with_name("policy_tree_v1.json")


@pytest.mark.parametrize("names", [None, [7, 3], ["a", "b"]])
def test_from_json_preserves_score_and_column_validation(names):
    X = np.array([[1, 0], [2, 0], [3, 0]])
    X = X if names is None else pd.DataFrame(X, columns=names)
    rule = fit_decision_list(X, [1, 0, 0])
    loaded = DecisionList.from_json(rule.to_json().encode())
    y = make_target([1, 5, 2], ["yes", "no", "yes"], propensity="randomized")
    assert loaded.score(X, y) == rule.score(X, y)
    with pytest.raises(ValueError, match=r"same order|expecting 2 features"):
        loaded.predict(X[:, :1] if names is None else X[names[::-1]])


def test_from_json_loads_version_1_decision_list():
    rule = DecisionList.from_json(LIST_V1_PATH.read_text())
    default_row = {
        "id": 0,
        "weight": 80.0,
        "site": "north",
        "smoker": False,
        "seen": pd.Timestamp("2021-01-01"),
        "stay": pd.Timedelta(days=1),
        "stage": 1,
        "insured": True,
    }
    cases = [
        ({}, "diet"),
        ({"weight": 109.4, "site": "east"}, "surgery"),
        ({"weight": 109.35, "site": "east"}, "diet"),
        ({"weight": 120, "site": "west"}, "surgery"),
        ({"smoker": True, "seen": pd.Timestamp("2020-02-29")}, "drug"),
        ({"smoker": True, "seen": pd.Timestamp("2020-03-01")}, "diet"),
        ({"smoker": True, "seen": pd.NaT}, "drug"),
        ({"stay": pd.Timedelta(hours=61), "stage": 3}, "surgery"),
        ({"weight": None, "insured": False}, "drug"),
        ({"weight": None}, "diet"),
    ]
    X = pd.DataFrame([default_row | overrides for overrides, _ in cases])
    X = X.astype({"stage": "category", "insured": "category"})
    assert rule.predict(X).tolist() == [arm for _, arm in cases]
    assert_exports_match_predict(rule, X)


def test_from_json_loads_version_1_policy_tree():
    tree = PolicyTree.from_json(TREE_V1_PATH.read_text())
    cases = [
        (80, "north", False, "diet"),
        (100, "east", True, "drug"),
        (100, "west", None, "diet"),
        (100.5, "east", True, "surgery"),
        (None, "east", False, "surgery"),
        (120, "north", True, "drug"),
        (None, None, False, "drug"),
    ]
    X = pd.DataFrame(cases, columns=["weight", "site", "smoker", "arm"])
    expected = X.pop("arm").tolist()
    assert tree.predict(X).tolist() == expected
    assert_exports_match_predict(tree, X)


@pytest.mark.parametrize("indices", [[0, 2, 3], [1, 0, 2, 3], [0, 2, 1, 3], [1, 1, 3]])
def test_from_json_rejects_clauses_that_do_not_form_a_tree(indices):
    document = json.loads(TREE_V1_PATH.read_text())
    document["clauses"] = [document["clauses"][k] for k in indices]
    with pytest.raises(ValueError, match="do not form a tree"):
        PolicyTree.from_json(json.dumps(document))


def test_from_json_rejects_other_rule_class():
    with pytest.raises(ValueError, match="not a saved PolicyTree"):
        PolicyTree.from_json(LIST_V1_PATH.read_text())
    with pytest.raises(ValueError, match="not a saved DecisionList"):
        DecisionList.from_json(TREE_V1_PATH.read_text())


def iterate_fields(node):
    keys = range(len(node)) if isinstance(node, list) else list(node)
    for key in keys:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from iterate_fields(node[key])


def test_from_json_rejects_invalid_type_or_missing_key_in_any_field():
    document = json.loads(LIST_V1_PATH.read_text())
    for node, key in iterate_fields(document):
        original = node[key]
        for invalid in ({"a": []}, [[]], float("nan"), 10**400):
            node[key] = invalid
            with pytest.raises(ValueError, match=r"Invalid saved rule|not a saved"):
                DecisionList.from_json(json.dumps(document))
        if isinstance(node, dict):
            del node[key]
            with pytest.raises(ValueError, match=r"is missing|not a saved"):
                DecisionList.from_json(json.dumps(document))
        node[key] = original


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade skitr"),
        ('"version": 1,', '"version": 1', "not valid JSON"),
        ("skitr.DecisionList", "skitr.Other", "not a saved DecisionList"),
        ('"arm": "drug"', '"arm": "pill"', "'pill' is not among"),
        ('"operator": ">"', '"operator": "> 0 OR 1 >"', "does not apply to 'weight'"),
        ('"2020-03-01"', '"2020-13-01"', "not a date"),
        ('"column": "site"', '"column": "id"', "'id' is not among its 'columns'"),
        ('"position": 1', '"position": 2', "not at position 2"),
        ('"3"', '"3) OR (1"', "cannot have the levels"),
        ('"or_missing": true', '"or_missing": false', "contradicts"),
    ],
)
def test_from_json_error_names_invalid_value(old, new, message):
    with pytest.raises(ValueError, match=message):
        DecisionList.from_json(LIST_V1_PATH.read_text().replace(old, new))


def test_from_json_rejects_missing_default_clause_and_path_argument():
    document = json.loads(LIST_V1_PATH.read_text())
    document["clauses"].pop()
    with pytest.raises(ValueError, match="the last clause"):
        DecisionList.from_json(json.dumps(document))
    with pytest.raises(TypeError, match="read_text"):
        DecisionList.from_json(LIST_V1_PATH)
