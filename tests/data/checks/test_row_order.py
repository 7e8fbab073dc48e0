"""X must have its pandas index in the order of the target's rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    cross_val_score,
    permutation_test_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import (
    ArmKFold,
    JackknifeValueScorer,
    MultiStageRule,
    QLearner,
    TableEncoder,
    compare_rules,
    evaluate_rule,
    make_target,
)
from skitr.data.checks.row_order import check_row_order
from skitr.datasets import make_smart

N_ROWS = 300
RULE = QLearner("linear")
SCALED = make_pipeline(StandardScaler(), RULE)
INDEXES = {
    "range": pd.RangeIndex(N_ROWS),
    "text": pd.Index([f"id{k}" for k in range(N_ROWS)]),
    "dates": pd.date_range("2020", periods=N_ROWS, tz="UTC"),
    "levels": pd.MultiIndex.from_product([range(100), list("abc")]),
    "mixed": pd.Index([(1, 2), "a", *range(2, N_ROWS)], tupleize_cols=False),
    "duplicates": pd.Index(np.arange(N_ROWS) // 2),
}


def make_indexed_trial(index=INDEXES["range"]):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 3)), index, ["u", "v", "outcome"])
    arm = rng.integers(2, size=N_ROWS)
    return frame[["u", "v"]], make_target(frame.outcome, arm, propensity="randomized")


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: QLearner("linear").fit(X, y),
        lambda X, y: QLearner("linear").fit(*make_indexed_trial()).score(X, y),
        lambda X, y: evaluate_rule(lambda X: np.zeros(len(X), int), X, y),
        lambda X, y: compare_rules(X, y, {"scaled": SCALED}),
        lambda X, y: JackknifeValueScorer(SCALED).fit(X, y),
        lambda X, y: cross_val_score(SCALED, X, y, cv=ArmKFold()),
        lambda X, y: cross_val_score(RULE, X, y, cv=5),
        lambda X, y: make_pipeline(TableEncoder(), QLearner("linear")).fit(X, y),
    ],
)
def test_sorted_X_raises_at_entry_point(call):
    X, y = make_indexed_trial()
    with pytest.raises(ValueError, match="in another order"):
        call(X.sort_values("u"), y)


def test_sorted_X_raises_with_stages():
    study = make_smart(200)
    X = study.X.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="in another order"):
        MultiStageRule(RULE).fit(X, study.y)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_check_row_order_raises_only_for_reordered_labels(index):
    X, y = make_indexed_trial(index)
    rows = np.random.default_rng(1).permutation(N_ROWS)
    for subset in rows, rows[:200], rows[:1], np.repeat(rows, 2):
        check_row_order(X.iloc[subset], y[subset])
    check_row_order(X.iloc[rows[:200]].reset_index(drop=True), y[rows[:200]])
    check_row_order(X.reset_index(drop=True), y)
    for X_subset, y_subset in (X, y[rows]), (X[:50].iloc[::-1], y[:50]):
        with pytest.raises(ValueError, match="in another order"):
            check_row_order(X_subset, y_subset)


@pytest.mark.parametrize("name", ["range", "text"])
def test_sorted_X_raises_after_train_test_split(name):
    X, y = make_indexed_trial(INDEXES[name])
    X_train, _, y_train, _ = train_test_split(X.sort_values("u"), y, random_state=0)
    with pytest.raises(ValueError, match="in another order"):
        check_row_order(X_train, y_train)


@pytest.mark.parametrize("seed", range(5))
def test_reset_index_passes_after_further_splits(seed):
    X, y = make_indexed_trial()
    mask = np.arange(N_ROWS) != seed
    X_train, _, y_train, _ = train_test_split(X, y, random_state=seed)
    for X_kept, y_kept in (X[mask], y[mask]), (X_train, y_train):
        parts = train_test_split(X_kept.reset_index(), y_kept, random_state=seed)
        check_row_order(parts[0], parts[2])
        check_row_order(parts[1], parts[3])


def test_permutation_test_score_may_permute_y():
    X, y = make_indexed_trial()
    _, scores, _ = permutation_test_score(RULE, X, y, cv=ArmKFold(2), n_permutations=2)
    assert np.isfinite(scores).all()
