"""The overlap report, against closed-form values and pandas references."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skitr import ReceivedPropensity, check_overlap, make_target
from skitr.datasets import make_observational_study, make_smart
from tests.support import make_mixed_trial


def flatten_summary(report):
    return " ".join(report.summary().split())


def make_two_clinic_data():
    """Return X, arms and P(arm t), which is 0.8 in the north and 0.2 in the south."""
    X = pd.DataFrame({"clinic": ["north"] * 10 + ["south"] * 10, "constant": 0.1})
    arm = np.array(list("ttttttttcc" + "ttcccccccc"))
    return X, arm, np.repeat([0.8, 0.2], 10)


def test_check_overlap_balance_is_exact_with_true_propensity():
    X, arm, p = make_two_clinic_data()
    report = check_overlap(X, arm, {"t": p})
    differences = report.balance[["before", "after"]]
    assert differences.loc["clinic=north"].tolist() == pytest.approx([0.6 / 0.4, 0])
    assert differences.loc["constant"].tolist() == [0, 0]
    assert report.arm_means.loc["clinic=north"].tolist() == pytest.approx(
        [0.2, 0.8, 0.5, 0.5]
    )
    size = 20**2 / (8 * 1.25**2 + 2 * 5**2)
    assert report.arms["effective_size"].tolist() == pytest.approx([size, size])
    assert report.spread.loc["t"].tolist() == pytest.approx([0.2, 0.2, 0.5, 0.8, 0.8])
    assert "All 20 subjects have overlap" in flatten_summary(report)
    assert "1.50 before weighting and 0.00 after" in flatten_summary(report)
    assert flatten_summary(pickle.loads(pickle.dumps(report))) == flatten_summary(
        report
    )


def test_check_overlap_accepts_received_propensity_only_with_two_arms():
    X, arm, p = make_two_clinic_data()
    received = ReceivedPropensity(np.where(arm == "t", p, 1 - p))
    assert check_overlap(X, arm, received).propensity["t"].tolist() == pytest.approx(p)
    with pytest.raises(ValueError, match="probabilities of the other arms"):
        check_overlap(X, ["x", *arm[1:]], received)


def test_check_overlap_balance_matches_pandas_reference():
    X, y = make_mixed_trial(200)
    arm = y["treatment"]
    table = np.random.default_rng(0).dirichlet([8, 8, 8], 200)
    weights = 1 / make_target(y["outcome"], arm, propensity=table)["propensity"]
    balance = check_overlap(X, arm, table).balance
    features = {
        "v0": X["v0"],
        "v2": X["v2"],
        "v2 (missing)": X["v2"].isna(),
        "site=east": X["site"] == "east",
        "site (missing)": X["site"].isna(),
        "stage=II": X["stage"] == "II",
        "smoker": X["smoker"],
    }
    for name, values in features.items():
        rows = pd.DataFrame({"x": values.astype(float), "w": weights, "arm": arm})
        by_arm = rows.dropna().groupby("arm")
        after = [np.average(each["x"], weights=each["w"]) for _, each in by_arm]
        differences = np.ptp([by_arm["x"].mean(), after], axis=1)
        expected = differences / np.sqrt(by_arm["x"].var(ddof=0).mean())
        assert balance.loc[name, ["before", "after"]].tolist() == pytest.approx(
            expected
        )


def test_overlap_summary_flags_misspecified_propensity():
    study = make_observational_study(random_state=2)
    arm = study.frame["arm"]
    assert "more than chance" in flatten_summary(
        check_overlap(study.X, arm, "randomized")
    )
    assert "more than chance" not in flatten_summary(
        check_overlap(study.X, arm, study.propensity)
    )


def test_default_min_propensity_scales_with_arm_proportion():
    X, arm = np.arange(1000.0)[:, None], np.arange(1000) % 50 == 0
    assert check_overlap(X, arm, "randomized").kept.all()
    strict = check_overlap(X, arm, "randomized", min_propensity=0.05)
    assert "poor for 1,000 of 1,000" in flatten_summary(strict)
    with pytest.raises(ValueError, match="Lower min_propensity"):
        strict.restrict(X, make_target(X, arm, propensity="randomized"))
    with pytest.raises(ValueError, match=r"number from 0 to 0\.5"):
        check_overlap(X, arm, "randomized", min_propensity=5)


def make_two_tail_study():
    """Return X, y and the report, with P(surgery) 0.02 at age 20 and 0.98 at 80."""
    age = np.repeat([20, 45, 55, 80], [15, 100, 100, 15])
    p = np.repeat([0.02, 0.5, 0.5, 0.98], [15, 100, 100, 15])
    arm = np.array(["drug"] * 15 + ["drug", "surgery"] * 100 + ["surgery"] * 15)
    X = pd.DataFrame({"age": age}, index=np.arange(230)[::-1])
    y = make_target(np.arange(230), arm, propensity={"surgery": p})
    return X, y, check_overlap(X, arm, {"surgery": p})


def test_overlap_summary_describes_excluded_rows_per_arm():
    _, _, report = make_two_tail_study()
    assert "poor for 30 of 230 subjects (13%)" in flatten_summary(report)
    assert "surgery is under 0.05; they differ" in flatten_summary(report)
    assert "mean age (20 against 50)" in flatten_summary(report)
    assert "mean age (80 against 50)" in flatten_summary(report)
    assert report.left_out.loc[("drug", "age"), "left_out"] == 80
    assert report.arms["effective_size_kept"].tolist() == pytest.approx([100, 100])


def test_restrict_preserves_row_alignment_and_propensity():
    X, y, report = make_two_tail_study()
    X_kept, y_kept = report.restrict(X, y)
    pd.testing.assert_frame_equal(X_kept, X.iloc[15:215])
    for field in y.dtype.names:
        assert (y_kept[field] == y[field][15:215]).all()
    assert report.restrict(pl.from_pandas(X), y)[0].equals(pl.from_pandas(X_kept))


def test_restrict_rejects_mismatched_rows():
    X, y, report = make_two_tail_study()
    for arguments, message in [
        ((X[1:], y[1:]), "about 230 subjects"),
        ((X[::-1], y), "does not match the index"),
        ((X, y[::-1]), "arms in y differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            report.restrict(*arguments)


def test_kept_mask_is_independent_of_received_arm():
    study = make_observational_study(confounding=2)
    arm = study.frame["arm"].to_numpy()
    first, second = (
        check_overlap(study.X, each, study.propensity).kept for each in (arm, arm[::-1])
    )
    assert first.equals(second)
    assert not first.all()


def test_restrict_rejects_multi_stage_target():
    smart = make_smart(300)
    report = check_overlap(smart.X[["severity"]], smart.X["first_arm"], "randomized")
    with pytest.raises(ValueError, match="make_stage_target"):
        report.restrict(smart.X, smart.y)
