import matplotlib.pyplot as plt
import numpy as np
import pytest

from skitr import make_target
from skitr.metrics import evaluate_uplift
from skitr.plotting import plot_uplift_curve
from tests.metrics.test_uplift import TRIAL, compute_metrics, make_trial_target


def evaluate_column(name, **options):
    return evaluate_uplift(make_trial_target(), TRIAL[name], reference=0, **options)


def test_compare_standard_errors_match_half_sample_bootstrap():
    y, first, second = make_trial_target(), TRIAL["distinct"], TRIAL["paired"] % 200
    curves = [evaluate_uplift(y, each, reference=0) for each in (first, second)]
    rng, estimates = np.random.default_rng(0), []
    for _ in range(100):
        rows = rng.permutation(600)[:300]
        estimates.append([compute_metrics(y[rows], s[rows]) for s in (first, second)])
    own, other = np.swapaxes(estimates, 0, 1)
    # Half-samples vary around the full sample as it varies around the population.
    for table, draws in [
        (curves[0].metrics, own),
        (curves[0].compare(curves[1]), own - other),
    ]:
        assert table["std_error"].tolist() == pytest.approx(draws.std(axis=0), rel=0.2)


def test_evaluate_uplift_standard_errors_are_cluster_robust():
    rows = np.arange(600).repeat(3)
    copies = TRIAL.iloc[rows].reset_index()
    y = make_target(
        copies["outcome"], copies["arm"], propensity="randomized", groups=rows
    )
    actual = evaluate_uplift(y, copies["tied"], reference=0).metrics
    expected = evaluate_column("tied").metrics
    assert actual["std_error"].tolist() == pytest.approx(
        expected["std_error"], rel=0.02
    )


def test_qini_standard_error_is_not_inflated_by_identical_clusters():
    groups, scores = np.divmod(np.arange(400), 10)
    y = make_target(scores, groups % 2, propensity="randomized", groups=groups)
    ungrouped = make_target(scores, groups % 2, propensity="randomized")
    grouped, independent = (
        evaluate_uplift(each, scores, reference=0).metrics.loc["qini", "std_error"]
        for each in (y, ungrouped)
    )
    assert grouped <= independent * (1 + 1e-9)


def test_tabulate_curves_integrate_to_metrics():
    curve = evaluate_column("paired")
    estimates = curve.metrics["estimate"]
    expected = compute_metrics(make_trial_target(), TRIAL["paired"])
    assert estimates.tolist() == pytest.approx(expected)
    fractions = np.arange(301) / 300
    for kind, metric in [("gain", "auuc"), ("qini", "qini")]:
        heights = [0, *curve.tabulate(kind, fractions[1:])["estimate"]]
        assert np.trapezoid(heights, fractions) == pytest.approx(estimates[metric])


def test_tabulate_interval_is_unbounded_without_control_rows():
    curve = evaluate_uplift(make_trial_target(), TRIAL["arm"], reference=0)
    row = curve.tabulate("uplift").loc[0.2]
    assert (row["ci_low"], row["ci_high"], row["p_value"]) == (-np.inf, np.inf, 1)


def test_compare_with_same_ranking_gives_no_difference():
    table = evaluate_column("tied").compare(evaluate_column("tied"))
    assert not table["estimate"].any()
    assert (table["p_value"] == 1).all()


def test_compare_rejects_unpaired_curves():
    y = make_trial_target(1 - TRIAL["outcome"])
    others = (
        evaluate_column("tied", k=0.5),
        evaluate_uplift(y, TRIAL["tied"], reference=0),
    )
    for other in others:
        with pytest.raises(ValueError, match="cannot be paired"):
            evaluate_column("tied").compare(other)


@pytest.mark.parametrize("kind", ["gain", "qini", "uplift"])
def test_plot_uplift_curve_draws_table_and_ends_at_random_line(kind):
    curve = evaluate_column("tied")
    ax = plot_uplift_curve({"$5 and $6": curve}, kind)
    heights, random_heights = (line.get_ydata() for line in ax.lines)
    assert heights[-20:] == pytest.approx(curve.tabulate(kind)["estimate"])
    assert heights[-1] == pytest.approx(random_heights[-1])
    plt.close(ax.figure)
