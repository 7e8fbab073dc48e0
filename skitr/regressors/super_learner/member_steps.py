"""Preprocessing steps that ignore y, fitted once for all members and outcomes."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from skitr.data.regression_data import RegressionData
from skitr.preprocessing.encoder import TableEncoder
from skitr.utils.fitting import fit_with_metadata
from skitr.utils.isolation import call_isolated
from skitr.utils.types import Estimator, Table

_UNSUPERVISED_TYPES = (SplineTransformer, StandardScaler, TableEncoder)


def split_preprocessing(member: Estimator) -> tuple[list[Estimator], Estimator]:
    """Return the leading steps that ignore y, and the remainder of the member."""
    if type(member) is not Pipeline:
        return [], member
    steps = [step for _, step in member.steps]
    count = 0
    while count < len(steps) - 1 and type(steps[count]) in _UNSUPERVISED_TYPES:
        count += 1
    return steps[:count], steps[-1] if count == len(steps) - 1 else member[count:]


class PreprocessedSplit:
    """One split's training data and test rows, after each sequence of steps."""

    def __init__(self, train: RegressionData, X_test: Table) -> None:
        self._results: dict[tuple[Any, ...], tuple[RegressionData, Table]] = {
            (): (train, X_test)
        }

    def apply_steps(self, steps: list[Estimator]) -> tuple[RegressionData, Table]:
        """Fit the steps on the training rows, and transform both parts."""
        # A TableEncoder has no parameters, so all are equal unless set_output was used.
        key = tuple(
            TableEncoder if type(step) is TableEncoder and not vars(step) else id(step)
            for step in steps
        )
        if key not in self._results:
            (train, X_test), step = self.apply_steps(steps[:-1]), clone(steps[-1])
            X = fit_with_metadata(
                step,
                train.X,
                None,
                None,
                sample_weight=train.weights,
                method="fit_transform",
            )
            X_test = call_isolated(step, "transform", X_test)
            self._results[key] = replace(train, X=X), X_test
        return self._results[key]
