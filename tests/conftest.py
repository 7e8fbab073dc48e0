import gc
import os
from functools import cache

import pytest
from hypothesis import settings
lazy from sklearn.base import BaseEstimator

# Idle BLAS and OpenMP threads busy-wait by default, on the cores that the other xdist
# workers need. The workers inherit these settings, and keep their thread counts.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

pytest.register_assert_rewrite(
    "tests.rule_contract", "tests.support", "tests.rules.interpretable.support"
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Remove two overheads, each about 5% of the suite's CPU time."""
    # Most objects, such as the collected tests and modules, live until the end.
    gc.set_threshold(20_000)
    # scikit-learn inspects a constructor's signature in every clone.
    get_names = BaseEstimator._get_param_names.__func__
    BaseEstimator._get_param_names = classmethod(cache(get_names))
