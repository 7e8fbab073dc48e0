import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _figure_cleanup():
    plt.close("all")
    yield
    plt.close("all")
