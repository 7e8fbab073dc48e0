"""The entry point for subgroup effects."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.checks.leakage import MIN_ROWS_FOR_LEAKAGE_CHECK
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.target import check_target
from skitr.data.treatment_data import TreatmentData
from skitr.data.zero_weight_rows import drop_zero_weight_rows
from skitr.evaluation.effect_study import prepare_effect_study
from skitr.evaluation.subgroups.leaves import check_has_leaves, learn_leaves
from skitr.evaluation.subgroups.partitions import (
    OVERALL,
    Partition,
    append_partitions,
    parse_partitions,
)
from skitr.evaluation.subgroups.table import concatenate_tables, tabulate_partition
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.multiple_testing import adjust_holm
from skitr.resampling.folds import make_k_fold
from skitr.utils.dataframes import as_table
from skitr.utils.fitting import draw_seed
from skitr.utils.messages import check_count, check_level
from skitr.utils.parallel import Workers, limit_blas_threads
from skitr.utils.types import Estimator, FloatArray, IntArray, Seed
from skitr.utils.validation import check_same_length

_HELD_OUT = "held-out half"
# The joint interaction test factorizes a square matrix of this order.
_MAX_CELLS = 2_000


def estimate_subgroup_effects(
    X: Any,
    y: Any,
    subgroups: Any,
    *,
    reference: Any,
    level: float = 0.95,
    n_repeats: int = 1,
    outcome_model: Estimator | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> pd.DataFrame:
    """Estimate each arm's average effect in subgroups, with interaction tests.

    Effects are differences in means, risks or restricted mean survival time, in the
    outcome's units and sign, adjusted for X by cross-fitted AIPW.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        Pretreatment covariates.
    y : target of shape (n_samples,)
        From `make_target`, with one outcome.
    subgroups : column name or names, labels, or an unfitted DecisionList or PolicyTree
        - Each named column (or column index of an array) is analyzed on its own. One
          with over 6 distinct numbers or dates is divided at its tertiles.
        - Labels, one per row, are used as they are. A mapping or DataFrame gives
          several named sets of them.
        - A list or tree, or a Pipeline or search that ends in one, is fitted on a
          random half of the subjects or groups. The whole table describes the others.
    reference : label
        The arm that the others are compared with.
    level : float, default=0.95
        The confidence level of each interval.
    n_repeats : int, default=1
        The number of five-fold splits over which the outcome model's predictions are
        averaged. With 5, the overall effects equal those of `evaluate_heterogeneity`.
    outcome_model : QLearner, or a Pipeline that ends in one, default=None
        The nuisance model, which may be misspecified. None means ``QLearner()``.
    n_jobs : int, default=None
        The number of joblib workers. Results do not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the halves and any unseeded estimator.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one after two seconds.

    Returns
    -------
    table : DataFrame
        Indexed by ``variable``, ``subgroup`` (text) and ``arm``; the first variable is
        ``"overall"``, whose subgroup is ``"held-out half"`` if the leaves are learned.
        Missing values form the subgroup ``"(missing)"``.

        - ``estimate``, ``std_error``, ``ci_low``, ``ci_high``, ``p_value``: the effect.
          NaN if either arm has no observed outcome; unbounded if it has only one.
        - ``interaction_p_value``: tests that this arm's effect is the same in all of
          the variable's subgroups, and ``interaction_p_holm`` adjusts it for all
          variables and arms. ``joint_interaction_p_value`` tests all arms at once.
        - ``n_arm``, ``n_reference``: the subjects. Likewise ``events_*`` for a 0/1 or
          censored outcome (by the horizon), and ``observed_*`` for a missing one.
        - ``value_arm``, ``value_reference``: the adjusted mean outcomes.
        - ``recommended``: a learned leaf's arm. ``attrs["rule"]`` is the rule's JSON.

    Examples
    --------
    >>> from skitr import QLearner, estimate_subgroup_effects
    >>> from skitr.datasets import make_knee_trial
    >>> trial = make_knee_trial()
    >>> table = estimate_subgroup_effects(
    ...     trial.X, trial.y, "sex", reference="diet", outcome_model=QLearner("linear")
    ... )
    >>> table.loc["sex"].index.unique("subgroup").tolist()
    ['female', 'male']
    """
    check_level(level)
    check_count("n_repeats", n_repeats, 1)
    X, seed = as_table(X), draw_seed(random_state)
    check_same_length("X", len(X), "y", len(check_target(y)))
    workers, leaves = Workers(n_jobs, verbose), None
    partitions: list[Partition] = []
    extended_X = X
    if is_learned := hasattr(subgroups, "fit"):
        check_has_leaves(subgroups)
    else:
        partitions, is_in_X = parse_partitions(subgroups, X, y)
        # Censoring or missingness may depend on a label, such as the site.
        if list_incomplete_outcomes(y) and not is_in_X:
            extended_X = append_partitions(X, partitions, y)
    with prepare_effect_study(extended_X, y, reference, verbose) as study:
        if extended_X is not X:
            study = replace(study, X=drop_zero_weight_rows(X, y)[0])
        for partition in partitions:
            _check_partition(partition, study.data)
        if is_learned:
            with workers.propagate_config():
                leaves = learn_leaves(subgroups, study, seed)
        cv = make_k_fold(study.data, seed, n_repeats=n_repeats)
        nuisance, _ = study.cross_fit(cv, seed, workers, outcome_model=outcome_model)
    if leaves:
        nuisance, partitions = nuisance.take(leaves.rows), [leaves.partition]
    overall = Partition.from_all_rows(
        len(nuisance.data), _HELD_OUT if leaves else OVERALL
    )
    table = _tabulate_partitions(
        nuisance, [overall, *partitions], study.reference, level
    )
    table.attrs = {"level": level, "effect_label": study.format_effect_label()}
    if leaves:
        labels = table.index.get_level_values("subgroup")
        arms = [leaves.arms.get(label) for label in labels]
        table["recommended"] = np.array(arms, dtype=object)
        table.attrs["rule"] = leaves.rule.to_json()
    return table


def _check_partition(partition: Partition, data: TreatmentData) -> None:
    name, n_labels, n_arms = partition.name, len(partition.labels), len(data.arms)
    if name == OVERALL:
        raise ValueError(
            f"subgroups has a variable named {OVERALL!r}, which is reserved for the "
            "rows of all subjects. Rename it."
        )
    if n_labels * n_arms > _MAX_CELLS:
        raise ValueError(
            f"subgroups {name!r} has {n_labels} labels for {n_arms} arms, past the "
            f"limit of {_MAX_CELLS:,} combinations. Merge labels."
        )
    outcome = data.outcome if data.observation is None else data.observation["outcome"]
    for role, values in {"arm": data.arm, "outcome": outcome}.items():
        if _is_constant_by_code(values, partition.codes):
            raise ValueError(
                f"Each subgroup of {name!r} has a single {role}, so no effect can be "
                "estimated in it. Use labels that were known before treatment."
            )


def _is_constant_by_code(values: FloatArray | IntArray, codes: IntArray) -> bool:
    """Return whether `codes` determine `values`, in too many rows for chance."""
    grouped = pd.Series(values).groupby(codes)
    n_repeated = grouped.count().sum() - grouped.ngroups
    return bool(
        n_repeated >= MIN_ROWS_FOR_LEAKAGE_CHECK and grouped.nunique().max() == 1
    )


def _tabulate_partitions(
    nuisance: NuisanceEstimates,
    partitions: list[Partition],
    reference: int,
    level: float,
) -> pd.DataFrame:
    with limit_blas_threads():
        table = concatenate_tables(
            [tabulate_partition(nuisance, p, reference, level) for p in partitions]
        )
    p_values = table["interaction_p_value"].droplevel("subgroup")
    adjusted = adjust_holm(p_values[~p_values.index.duplicated()].dropna())
    column_index = list(table).index("interaction_p_value") + 1
    adjusted = adjusted.reindex(p_values.index).to_numpy()
    table.insert(column_index, "interaction_p_holm", adjusted)
    return table
