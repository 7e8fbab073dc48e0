"""The forest-plot table of one partition: counts, effects and interaction tests."""

from collections.abc import Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skitr.data.outcomes.observation import Censoring, Missingness
from skitr.data.strata import sum_by_cell
from skitr.data.treatment_data import TreatmentData
from skitr.evaluation.subgroups.partitions import Partition
from skitr.inference.aipw import NuisanceEstimates
from skitr.inference.effects import ESTIMATE_COLUMNS, tabulate_estimates
from skitr.inference.subgroup_means import SubgroupMeans
from skitr.utils.types import BoolArray

INDEX_NAMES = ["variable", "subgroup", "arm"]


def tabulate_partition(
    nuisance: NuisanceEstimates, partition: Partition, reference: int, level: float
) -> pd.DataFrame:
    """Return a row per subgroup and non-reference arm; `INDEX_NAMES` are columns."""
    data = nuisance.data
    assert isinstance(data, TreatmentData)
    means, n_arms = SubgroupMeans(nuisance, partition.codes), len(data.arms)
    subgroup, arm = np.indices(means.values.shape).reshape(2, -1)
    subgroup, arm = subgroup[arm != reference], arm[arm != reference]
    estimates = map(
        partial(means.estimate_effect, reference=reference), subgroup, arm, strict=True
    )
    effects = tabulate_estimates(estimates, level=level).to_numpy()
    effects = np.where(np.isnan(effects[:, :1]), np.nan, effects)
    columns: dict[str, Any] = {
        "variable": partition.name,
        "subgroup": np.array(partition.labels, dtype=object)[subgroup],
        "arm": data.arms[arm],
        **dict(zip(ESTIMATE_COLUMNS, effects.T, strict=True)),
    }
    test = partial(means.test_interaction, partition.tested_codes)
    p_values = {k: test([k, reference]) for k in set(arm)}
    columns["interaction_p_value"] = [p_values[k] for k in arm]
    if n_arms > 2:
        columns["joint_interaction_p_value"] = test(range(n_arms))
    by_cell = {
        name: sum_by_cell(partition.codes, data.arm, n_arms, mask).astype(np.int64)
        for name, mask in _list_counted_rows(data).items()
    }
    for name, values in {**by_cell, "value": means.values}.items():
        columns[f"{name}_arm"] = values[subgroup, arm]
        columns[f"{name}_reference"] = values[subgroup, reference]
    return pd.DataFrame(columns)


def concatenate_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack the tables of `tabulate_partition`, and index them by `INDEX_NAMES`."""
    table = pd.concat(tables, ignore_index=True)
    # pandas' .loc warns unless the codes are sorted.
    levels = [
        _merge_label_orders([each[name].unique() for each in tables])
        for name in INDEX_NAMES
    ]
    pairs = zip(levels, INDEX_NAMES, strict=True)
    codes = [level.get_indexer(table.pop(name)) for level, name in pairs]
    return table.set_axis(pd.MultiIndex(levels, codes, names=INDEX_NAMES))


def _merge_label_orders(sequences: list[Any]) -> pd.Index:
    """Return all labels, in an order that agrees with each sequence if one exists."""
    labels = list(dict.fromkeys(label for each in sequences for label in each))
    sorter: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(labels, ()))
    for sequence in sequences:
        for previous, label in pairwise(sequence):
            sorter.add(label, previous)
    try:
        return pd.Index(list(sorter.static_order()))
    except CycleError:
        return pd.Index(labels)


def _list_counted_rows(data: TreatmentData) -> dict[str, BoolArray]:
    """Return the masks of all rows, and of any observed outcomes and events."""
    masks = {"n": np.ones(len(data), dtype=bool)}
    if isinstance(mechanism := data.mechanism, Censoring):
        assert data.observation is not None
        return masks | {"events": mechanism.find_events(data.observation)}
    if isinstance(mechanism, Missingness):
        masks["observed"] = data.observation_weight > 0
    if data.is_binary:
        masks["events"] = data.restore_observed_outcome().outcome == 1
    return masks
