from inspect import signature

import matplotlib.pyplot as plt
import pytest

from skitr import plotting


@pytest.mark.parametrize("name", plotting.__all__)
def test_plot_functions_raise_type_error_that_names_parameter(name):
    required = {
        "plot_decision_regions": ([[1, 2]], [0, 1]),
        "plot_effect_by_covariate": ([[1, 2]], 0),
        "plot_sorted_effects": ([[1, 2]],),
        "plot_survival_curves": [0],
    }
    args, function = required.get(name, ()), getattr(plotting, name)
    parameters = signature(function).parameters
    options = {"reference": 0} if "reference" in parameters else {}
    with pytest.raises(TypeError, match=r"must be .*got str") as error:
        function("result", *args, **options)
    assert str(error.value).split()[0] in parameters
    assert not plt.get_fignums()
