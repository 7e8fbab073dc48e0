import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from sklearn.base import clone

from skitr import plotting
from tests.display_support import (
    LINEAR,
    OUTCOME,
    get_cached_comparison,
    make_randomized_target,
    make_trial_with_special_characters,
)


def test_plot_functions_with_ax_preserve_pyplot_state_and_rc_params():
    X, frame, arm = make_trial_with_special_characters()
    rule, current = (
        clone(LINEAR).fit(X, make_randomized_target(frame[OUTCOME], arm)),
        plt.figure(),
    )
    other = plt.figure()
    plt.figure(current)
    rc_params, (left, right) = dict(mpl.rcParams), Figure().subplots(1, 2)
    assert get_cached_comparison("readable").plot(ax=left) is left
    assert plotting.plot_decision_regions(rule, X, X.columns[:2], ax=right) is right
    assert dict(mpl.rcParams) == rc_params
    assert plt.get_fignums() == [current.number, other.number]
    assert plt.gcf() is current
    assert not current.axes
