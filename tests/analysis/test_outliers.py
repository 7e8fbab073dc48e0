"""One row that decides the verdict or the best arm."""

import numpy as np
import pandas as pd
import pytest

from skitr.analysis.outliers import find_outlier
from skitr.data.treatment_data import TreatmentData
from tests.analysis.test_assembly import (
    ARM,
    BOTH,
    CROSSOVER,
    NOISE,
    RIDGE,
    X,
    make_trial_target,
    render_texts,
    run_comparison,
)

IS_OUTLIER = np.arange(len(X)) == 7


@pytest.mark.parametrize("options", [{}, {"method": "jackknife", "n_repeats": 0}])
@pytest.mark.parametrize("sign", [1, -1])
def test_reports_start_with_row_that_decides_best_arm(sign, options):
    outcome = sign * np.where(IS_OUTLIER, 999, NOISE[0] + 3 * (ARM == "drug"))
    y = make_trial_target(outcome, lower_is_better=sign < 0)
    frame = pd.DataFrame(X, columns=["u", "v"]).rename(index="id{}".format)
    result = run_comparison(y, {"ridge": RIDGE}, frame, **options)
    summary, page, notebook = render_texts(result)
    subject = "One row decides the result for outcome: the row at position 7"
    for text in summary, notebook:
        assert text.startswith(f"{subject} (index id7), where it is {sign * 999}.")
    assert f"{subject}. Without it, the best estimate is for drug, not placebo" in page
    assert "id7" not in page
    assert "Everyone gets" not in summary


def test_multi_outcome_summary_starts_with_row_that_decides_verdict():
    y = make_trial_target({"a": NOISE[1], "b": np.where(IS_OUTLIER, 999, CROSSOVER)})
    result = run_comparison(y, {"ridge": RIDGE, "both": BOTH})
    for each in result, result["b"]:
        summary = render_texts(each)[0]
        assert summary.startswith("One row decides the result for b")
        assert "there is evidence for personalizing" in summary
    assert "One row" not in result["a"].summary()


def test_summary_omits_outlier_that_changes_no_conclusion():
    outcome = np.where(IS_OUTLIER, -999, NOISE[0] + 3 * (ARM == "drug"))
    result = run_comparison(make_trial_target(outcome), {"ridge": RIDGE})
    assert result.summary().startswith("No evidence")


def test_find_outlier_ignores_normal_outcomes():
    for outcome in np.random.default_rng(0).normal(size=(200, len(X))):
        data = TreatmentData.from_target(make_trial_target(outcome))
        assert find_outlier(X, data) is None
