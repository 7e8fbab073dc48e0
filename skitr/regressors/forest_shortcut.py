"""Leave-one-out for bagged forests, from each row's out-of-bag trees.

Draw n - 1 of n rows with replacement. Given that row i was not drawn, this is a
bootstrap sample of the other n - 1 rows, which is what a refit would draw. That
happens with probability about 1/e, so e times the trees give each row a full forest.
"""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_random_state, gen_even_slices

from skitr.data.regression_data import RegressionData
from skitr.preprocessing.encoder import TableEncoder
from skitr.regressors.binned_forest.regressor import BinnedForest
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    has_default_params_except,
    make_basis_models,
    regressor_shortcuts,
    try_regressor_shortcut,
)
from skitr.resampling.shortcuts import OUT_OF_BAG
from skitr.utils.dataframes import check_memory_limit
from skitr.utils.parallel import Workers
from skitr.utils.types import BoolArray, FloatArray, IntArray, Table

# The number of parallel tasks; divisible by n_jobs of 2, 3, 4 or 6.
_N_BATCHES = 12
_FOREST_TYPES = (
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
_SUPPORTED_PARAMS = [
    *["bootstrap", "ccp_alpha", "criterion", "max_depth", "max_features"],
    *["max_leaf_nodes", "max_samples", "min_impurity_decrease", "min_samples_leaf"],
    *["min_samples_split", "min_weight_fraction_leaf", "monotonic_cst"],
    *["n_estimators", "n_jobs", "oob_score", "random_state", "verbose"],
]


def is_bootstrap_forest(model: Any) -> bool:
    """Return whether `model` is a scikit-learn forest that draws rows uniformly."""
    return (
        type(model) in _FOREST_TYPES
        and bool(model.bootstrap)
        and has_default_params_except(model, _SUPPORTED_PARAMS)
    )


@regressor_shortcuts.register(*_FOREST_TYPES)
def _fit_leave_one_out_forest(
    model: Any, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    # Fractional sizes would be relative to a row count that includes the left-out row.
    sizes = [model.min_samples_leaf, model.min_samples_split]
    if not (
        is_bootstrap_forest(model) and all(isinstance(size, Integral) for size in sizes)
    ):
        return None
    n_rows, max_samples = len(y), model.max_samples
    if max_samples is None:
        bootstrap_size = n_rows - 1
    elif isinstance(max_samples, Integral):
        bootstrap_size = int(max_samples)
    else:
        bootstrap_size = max(int(max_samples * (n_rows - 1)), 1)
    oob_probability = (1 - 1 / n_rows) ** bootstrap_size
    n_trees = round(model.n_estimators / oob_probability)
    _check_jackknife_memory(n_trees, len(rows))
    forest = clone(model).set_params(max_samples=bootstrap_size, oob_score=False)
    fit_batch = partial(_fit_tree_batch, forest, X, y, rows)
    tree_slices = list(gen_even_slices(n_trees, _N_BATCHES))
    batches = workers.map(fit_batch, tree_slices, f"Jackknife ({OUT_OF_BAG})")
    trees = [tree for batch_trees, _ in batches for tree in batch_trees]
    weights = compute_out_of_bag_weights(np.vstack([mask for _, mask in batches]).T)
    # A classifier's leaves hold the proportions of classes 0 and 1.
    class_values = model.classes_ if is_classifier(model) else [1.0]
    predict = partial(_predict_per_tree, trees, class_values)
    return make_basis_models(predict, weights, OUT_OF_BAG)


@regressor_shortcuts.register(BinnedForest)
def _fit_leave_one_out_binned_forest(
    model: BinnedForest, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    """Grow trees with a refit's sample size; assign each row its out-of-bag trees."""
    size = model._compute_sample_size(len(y) - 1)
    if model.subsample > 0.9 or size >= len(y):
        return None
    n_trees = round(model.n_estimators / (1 - size / len(y)))
    _check_jackknife_memory(n_trees, len(rows))
    data = RegressionData(X, y)
    forest, in_bag = model._grow_trees(model._compute_bins(X), data, n_trees, size)
    predict = partial(model._predict_per_tree, forest)
    weights = compute_out_of_bag_weights(~in_bag[:, rows].T)
    return make_basis_models(predict, weights, OUT_OF_BAG)


def _check_jackknife_memory(n_trees: int, n_rows: int) -> None:
    """Raise if the per-tree weights and predictions would exceed the memory limit."""
    check_memory_limit(
        2 * n_trees * n_rows,
        f"The jackknife of a forest, with {n_trees:,} trees for {n_rows:,} rows,",
        "Use fewer trees, or compare_rules with method='crossfit'.",
    )


def _fit_tree_batch(
    forest: Any, X: Table, y: FloatArray, rows: IntArray, indices: slice
) -> tuple[list[Any], BoolArray]:
    """Fit the trees at `indices`; return them and their (n_trees, n_rows) OOB mask."""
    batch = clone(forest)
    generator = check_random_state(batch.random_state)
    # Skip the seeds of the preceding trees.
    generator.randint(np.iinfo(np.int32).max, size=indices.start)
    batch.set_params(n_estimators=indices.stop - indices.start, random_state=generator)
    oob_mask = [
        np.bincount(in_bag, minlength=len(y))[rows] == 0
        for in_bag in batch.fit(X, y).estimators_samples_
    ]
    return [estimator.tree_ for estimator in batch.estimators_], np.array(oob_mask)


def compute_out_of_bag_weights(oob_mask: BoolArray) -> FloatArray:
    """Normalize each row of an (n_rows, n_trees) mask to sum 1; NaN if all false."""
    n_trees = oob_mask.sum(axis=1, keepdims=True)
    return np.asarray(oob_mask / np.where(n_trees > 0, n_trees, np.nan))


def _predict_per_tree(trees: list[Any], class_values: Any, X: Table) -> FloatArray:
    points = check_array(X, dtype=np.float32, order="C", ensure_all_finite="allow-nan")
    predicted = np.empty((len(trees), len(points)))
    for row, tree in zip(predicted, trees, strict=True):
        row[:] = tree.value[tree.apply(points), 0] @ class_values
    return predicted.T


@regressor_shortcuts.register(Pipeline)
def _fit_leave_one_out_pipeline(
    pipeline: Pipeline, X: Table, y: FloatArray, rows: IntArray, workers: Workers
) -> LeaveOneOutModels | None:
    """Reuse the fitted TableEncoder: it ignores y, and trees are scale-invariant."""
    encoder, forest = pipeline[0], pipeline[-1]
    is_forest = type(forest) in (*_FOREST_TYPES, BinnedForest)
    if not (len(pipeline) == 2 and type(encoder) is TableEncoder and is_forest):
        return None
    models = try_regressor_shortcut(forest, encoder.transform(X), y, rows, workers)
    return models and models.compose_transforms(encoder.transform, 0.0, 1.0)
