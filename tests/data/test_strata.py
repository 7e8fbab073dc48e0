"""Strata in make_target: labels, shares, subsets and errors."""

import ast
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skitr import ArmKFold, TreatmentData, make_target
from skitr.data.sample_weight import add_sample_weight

ALLOCATION = {"north": "abbbcc", "south": "aaabcc", "west": "abc"}


@pytest.fixture
def site_table():
    rows = [(site, arm) for site, arms in ALLOCATION.items() for arm in arms * 60]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rows, columns=["site", "arm"]).sample(frac=1, random_state=0)
    return table.assign(
        outcome=rng.normal(size=len(rows)),
        sex=rng.choice(["F", "M"], len(rows)),
        weight=rng.uniform(1, 3, len(rows)),
    )


def build_target(table, **options):
    options = {"propensity": "randomized", "strata": table["site"]} | options
    return make_target(table["outcome"], table["arm"], **options)


def compute_shares(table, columns, weights):
    by_cell = weights.groupby([table[name] for name in [*columns, "arm"]])
    by_stratum = weights.groupby([table[name] for name in columns])
    return by_cell.transform("sum") / by_stratum.transform("sum")


@pytest.mark.parametrize("columns", [["site"], ["site", "sex"]])
def test_make_target_takes_shares_within_crossed_strata(site_table, columns):
    expected = compute_shares(site_table, columns, pd.Series(1, site_table.index))
    frame = site_table[columns]
    for strata in (frame, frame.to_numpy(), pl.DataFrame(frame.to_dict("list"))):
        assert_allclose(build_target(site_table, strata=strata)["propensity"], expected)


def test_shares_are_weighted_in_the_target_and_by_an_argument(site_table):
    expected = compute_shares(site_table, ["site"], site_table["weight"])
    in_target = build_target(site_table, sample_weight=site_table["weight"])
    by_argument = add_sample_weight(
        site_table, build_target(site_table), site_table["weight"]
    )
    assert_allclose(in_target["propensity"], expected)
    assert_allclose(by_argument["propensity"], expected)


def test_stratum_codes_depend_only_on_the_labels(site_table):
    is_north = (site_table["site"] == "north").to_numpy()
    codes = TreatmentData.from_target(build_target(site_table)).strata
    joined = np.concatenate(
        [build_target(site_table[m]) for m in (~is_north, is_north)]
    )
    expected = np.concatenate([codes[~is_north], codes[is_north]])
    assert_array_equal(TreatmentData.from_target(joined).strata, expected)
    assert len(set(codes)) == 3


@pytest.mark.parametrize(
    "query", ["arm != 'c'", "site != 'south'", "arm != 'c' or weight < 1.4"]
)
def test_subset_has_the_propensities_of_a_rebuilt_target(site_table, query):
    mask = site_table.eval(query).to_numpy()
    subset = TreatmentData.from_target(build_target(site_table)[mask])
    rebuilt = TreatmentData.from_target(build_target(site_table[mask]))
    assert_allclose(subset.propensity_matrix, rebuilt.propensity_matrix)


def test_both_fixes_for_a_stratum_without_an_arm_work(site_table):
    site_table.iloc[np.flatnonzero(site_table["arm"] == "a")[:3], 0] = ["x", "x", "z"]
    with pytest.raises(ValueError, match=r"2 of the strata \('x', 'z'\)") as error:
        build_target(site_table)
    labels = re.search(r"column\.replace(\(.*\))", str(error.value))[1]
    merged = site_table["site"].replace(*ast.literal_eval(labels))
    assert set(build_target(site_table, strata=merged)["stratum"]) == set(ALLOCATION)

    equal = site_table[site_table["site"].isin(["west", "x", "z"])]
    with pytest.raises(ValueError, match="lack an arm") as error:
        build_target(equal)
    declared = ast.literal_eval(re.search(r"propensity=(\{.*\})", str(error.value))[1])
    assert len(set(build_target(equal, propensity=declared)["stratum"])) == 3


def test_make_target_rejects_an_allocation_that_a_stratum_contradicts(site_table):
    site_table = site_table.query("arm != 'c' and site != 'west'")
    build_target(site_table, propensity={"a": 0.5}, strata=None)
    with pytest.raises(ValueError, match=r"contradict.*stratum '(north|south)'"):
        build_target(site_table, propensity={"a": 0.5})


def test_make_target_rejects_missing_and_misaligned_strata(site_table):
    with pytest.raises(ValueError, match=r"stratum.*missing"):
        build_target(
            site_table, strata=site_table["site"].where(site_table["weight"] > 1.1)
        )
    with pytest.raises(ValueError, match="index of strata"):
        build_target(site_table, strata=site_table["site"].sort_index())


def test_arm_k_fold_balances_each_stratum_and_arm(site_table):
    splits = ArmKFold(7).split(None, build_target(site_table))
    counts = [site_table.iloc[test].value_counts(["site", "arm"]) for _, test in splits]
    counts = pd.concat(counts, axis=1)
    assert (counts.max(axis=1) - counts.min(axis=1)).max() == 1
    assert np.ptp(counts.groupby("arm").sum(), axis=1).max() == 1


def test_arm_k_fold_balances_groups_over_strata(site_table):
    groups = site_table.groupby(["site", "arm"]).cumcount() % 5
    groups = site_table["site"] + site_table["arm"] + groups.astype(str)
    for _, test in ArmKFold(5).split(None, build_target(site_table, groups=groups)):
        assert groups.iloc[test].nunique() == 9
        assert len(site_table.iloc[test].value_counts(["site", "arm"])) == 9
