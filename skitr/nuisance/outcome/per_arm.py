"""A clone of the user's estimator for each arm."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from skitr.data.clusters import get_unit_codes
from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.supplied import FittedEstimator
from skitr.resampling.shortcuts import ONE_ARM, JackknifeJob, LeaveOneOutScores
from skitr.utils.dataframes import take_rows
from skitr.utils.parallel import Workers
from skitr.utils.types import Estimator, FloatArray, Table


class PerArmModel:
    """A T-learner: each row affects only the model of the arm that it received."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, X: Table, data: TreatmentData) -> Self:
        """Fit a clone on each arm's rows."""
        masks = (data.arm == k for k in range(len(data.arms)))
        self.fits = [
            FittedEstimator(self.estimator, take_rows(X, m), data.take(m))
            for m in masks
        ]
        return self

    def predict(self, X: Table) -> FloatArray:
        """Return the expected outcome, of shape (n_samples, n_arms)."""
        return np.column_stack([fit.predict(X) for fit in self.fits])

    def score_leave_one_out(self, job: JackknifeJob) -> LeaveOneOutScores | None:
        """Update only the arms that each row, or its group, received."""
        # Each task receives one arm's fit, so the fitted rule need not be pickled.
        job = replace(job, fitted=None)
        fits = list(enumerate(self.fits))
        results = job.workers.map(partial(_score_arm, job), fits, "Jackknife")
        by_arm = np.array([result.scores for result in results])
        methods = [method for result in results for method in result.methods]

        arms, declined = np.isnan(by_arm[:, :, 0]).nonzero()
        if job.data.groups is not None:
            # The jackknife refits once per group, or per block, not once per row.
            return job.stack_scores(by_arm, *methods) if methods else None
        if len(declined):
            refit = partial(_refit_without_row, self.estimator, job)
            rows = job.rows[declined].tolist()
            by_arm[arms, declined] = job.workers.map(refit, rows, "Jackknife")
            methods.append(ONE_ARM)
        return job.stack_scores(by_arm, *methods)


def _score_arm(
    job: JackknifeJob, arm_and_fit: tuple[int, FittedEstimator]
) -> LeaveOneOutScores:
    """Predict one arm for all requested rows; NaN marks those that need a refit."""
    arm, fit = arm_and_fit
    arm_rows = np.flatnonzero(job.data.arm == arm)
    units = get_unit_codes(len(job.data), job.data.groups)
    # Any of a unit's rows in this arm identifies the model without that unit.
    row_of_unit = np.full(job.data.n_units, -1)
    row_of_unit[units[arm_rows]] = np.arange(len(arm_rows))
    rows = row_of_unit[units[job.rows]]
    in_arm = rows >= 0
    points, paired = job.X_query, not job.predict_all_rows
    full = fit.predict(points)
    predicted = np.where(in_arm[:, None], np.nan, full[:, None] if paired else full)
    X, data, models = take_rows(job.X, arm_rows), job.data.take(arm_rows), None
    if in_arm.any():
        models = fit.try_shortcut(X, data, rows[in_arm], Workers())
    if models is None:
        return LeaveOneOutScores(predicted, ())
    points = take_rows(points, in_arm) if paired else points
    predicted[in_arm] = models.predict(points, paired)
    return LeaveOneOutScores(predicted, models.methods)


def _refit_without_row(estimator: Estimator, job: JackknifeJob, row: int) -> FloatArray:
    train = job.data.arm == job.data.arm[row]
    train[row] = False
    fit = FittedEstimator(estimator, take_rows(job.X, train), job.data.take(train))
    return fit.predict(replace(job, rows=np.array([row])).X_query)
