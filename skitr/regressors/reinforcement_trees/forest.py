"""The reinforcement learning trees estimator and its out-of-bag shortcut."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from skitr.data.regression_data import RegressionData
from skitr.preprocessing.encoder import make_array_encoder
from skitr.regressors.forest_shortcut import compute_out_of_bag_weights
from skitr.regressors.reinforcement_trees.settings import (
    MUTING_PRESETS,
    compute_settings,
)
from skitr.regressors.reinforcement_trees.tree import TreeBuilder
from skitr.regressors.table_regressor import TableRegressor
from skitr.resampling.regressor_shortcuts import (
    LeaveOneOutModels,
    make_basis_models,
    regressor_shortcuts,
)
from skitr.resampling.shortcuts import OUT_OF_BAG
from skitr.utils.dataframes import is_frame
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_count, format_values
from skitr.utils.parallel import Workers
from skitr.utils.types import FloatArray, IntArray, Seed, Table

# Ranks are exact in float32 up to about 16 million.
MAX_ROWS = 10_000_000
# The prefix of the arm indicator columns that QLearner appends.
_ARM_PREFIX = "arm="


class ReinforcementLearningTrees(TableRegressor):
    """A forest with look-ahead splits, for sparse signals among many covariates.

    Each node fits an embedded forest and splits on the column with the highest
    permutation importance, even if the split has no immediate gain, as in an
    interaction. The least important columns are muted for the node's descendants (Zhu,
    Zeng and Kosorok, 2015). X may contain strings, categories and missing values.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_combined : int, default=1
        The maximum number of columns per split. Above 1, splits use linear
        combinations.
    muting : {"aggressive", "moderate"} or float, default="aggressive"
        The fraction of a node's columns that it mutes, in [0, 1). The presets set it
        so that about log(p) columns remain in nodes of 50 rows ("aggressive"), or
        sqrt(p) in nodes of 25 ("moderate").
    protected : list of str or int, default=None
        Columns that are never muted, by name or index. A negative index counts from
        the end. Columns whose names begin with ``arm=``, as `QLearner` appends, are
        always protected.
    n_jobs : int, default=None
        The number of parallel jobs; -1 uses all cores. Results do not change.
    random_state : int, RandomState or None, default=0
        Seeds the trees.
    verbose : bool or None, default=None
        Whether to show progress. None shows it once a fit has taken two seconds.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of the total reduction in squared error. All zero if
        the splits reduce no error.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from skitr import ReinforcementLearningTrees
    >>> X = np.random.default_rng(0).normal(size=(200, 10))
    >>> forest = ReinforcementLearningTrees(10).fit(X, X[:, 2] * X[:, 7])
    >>> np.flatnonzero(forest.feature_importances_ > 0.2)
    array([2, 7])
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_combined: int = 1,
        muting: str | float = "aggressive",
        protected: Iterable[str | int] | None = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_combined = max_combined
        self.muting = muting
        self.protected = protected
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Covariates.
        y : array-like of shape (n_samples,)
            The outcome.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels. The embedded forests hold out whole clusters to measure
            importance.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        sample = self._validate_fit_data(X, y, groups=groups)
        self._check_parameters(len(sample))
        protected = _find_protected_indices(self.protected, sample.X)
        self._encoder = make_array_encoder().fit(sample.X)
        sources = self._encoder.source_columns()
        self._is_protected = np.isin(sources, protected)
        builder = self._make_tree_builder(sample, len(sample))
        seeds = self._draw_seeds(self.n_estimators)
        trees = Workers(self.n_jobs, self.verbose).map(builder, seeds, "Trees")

        gains = np.sum([tree.gains for tree in trees], axis=0)
        source_gains = np.bincount(sources, gains, self.n_features_in_)
        self.feature_importances_ = source_gains / (source_gains.sum() or 1)
        self._model = trees
        return self

    def _check_parameters(self, n_rows: int) -> None:
        check_count("n_estimators", self.n_estimators, 1)
        check_count("max_combined", self.max_combined, 1)
        muting: object = self.muting
        is_fraction = isinstance(muting, Real) and 0 <= float(muting) < 1
        if not (is_fraction or (isinstance(muting, str) and muting in MUTING_PRESETS)):
            raise ValueError(
                f"muting must be one of {format_values(MUTING_PRESETS)}, or a fraction "
                f"in [0, 1); got {muting!r}."
            )
        if n_rows > MAX_ROWS:
            raise ValueError(
                f"X must have at most {MAX_ROWS:,} rows; got {n_rows:,}. Fit on a "
                "subsample, or use LightGBM."
            )

    def _make_tree_builder(self, data: RegressionData, n_rows: int) -> TreeBuilder:
        """Return a builder for `data`, with the settings of a fit on `n_rows` rows."""
        Z = self._encode_features(data.X)
        settings = compute_settings(n_rows, Z.shape[1], self.max_combined, self.muting)
        return TreeBuilder(Z, data.y, data.groups, self._is_protected, settings)

    def _draw_seeds(self, n_trees: int) -> list[int]:
        sequence = np.random.SeedSequence(draw_seed(self.random_state))
        seeds: list[int] = sequence.generate_state(n_trees, np.uint64).tolist()
        return seeds

    def _encode_features(self, X: Table) -> FloatArray:
        return np.ascontiguousarray(self._encoder.transform(X))

    def _predict(self, X: Table) -> FloatArray:
        Z, total = self._encode_features(X), np.zeros(len(X))
        for tree in self._model:
            total += tree.predict(Z)
        return total / len(self._model)


def _find_protected_indices(protected: Any, X: Table) -> list[int]:
    """Return the indices in X of the columns that must not be muted."""
    names, n_columns = list(X.columns) if is_frame(X) else [], X.shape[1]
    indices = [j for j, name in enumerate(names) if str(name).startswith(_ARM_PREFIX)]
    if protected is None:
        return indices
    is_collection = isinstance(protected, Iterable) and not isinstance(protected, str)
    for entry in protected if is_collection else [protected]:
        is_index = isinstance(entry, Integral) and not isinstance(entry, bool)
        if isinstance(entry, str) and entry in names:
            indices.append(names.index(entry))
        elif is_index and -n_columns <= entry < n_columns:
            indices.append(int(entry) % n_columns)
        else:
            description = f"the names {format_values(names)}" if names else "no names"
            raise ValueError(
                f"protected must list columns of X by name or index; got "
                f"{format_values([entry])}. X has {description}, and the indices 0 to "
                f"{n_columns - 1}."
            )
    return indices


@regressor_shortcuts.register(ReinforcementLearningTrees)
def _fit_out_of_bag_models(
    model: ReinforcementLearningTrees,
    X: Table,
    outcome: FloatArray,
    rows: IntArray,
    workers: Workers,
) -> LeaveOneOutModels | None:
    """Grow trees with a refit's settings; assign each row its out-of-bag trees."""
    n_rows = len(outcome)
    if n_rows < 2:
        return None
    builder = model._make_tree_builder(RegressionData(X, outcome), n_rows - 1)
    out_of_bag_probability = (1 - 1 / n_rows) ** builder.settings.n_bootstrap_samples
    seeds = model._draw_seeds(round(model.n_estimators / out_of_bag_probability))
    masks = np.transpose([builder.draw_bootstrap_counts(s)[rows] == 0 for s in seeds])
    # Skip the trees for which none of `rows` is out of bag.
    tree_indices = np.flatnonzero(masks.any(axis=0))
    if not len(tree_indices):
        return None
    seeds = [seeds[k] for k in tree_indices]
    trees = workers.map(builder, seeds, "Jackknife (out of bag)")
    weights = compute_out_of_bag_weights(masks[:, tree_indices])

    def predict_per_tree(X_new: Table) -> FloatArray:
        Z = model._encode_features(X_new)
        return np.transpose([tree.predict(Z) for tree in trees])

    return make_basis_models(predict_per_tree, weights, OUT_OF_BAG)
