"""The reward matrix that a tree maximizes: AIPW scores, or user input."""

from typing import Any

import numpy as np
import pandas as pd

from skitr.data.target import is_target
from skitr.data.treatment_data import TreatmentData
from skitr.inference.arm_ranking import ArmRanking
from skitr.nuisance.out_of_fold import cross_fit_nuisance
from skitr.resampling.cross_fitting import ModelRole
from skitr.resampling.folds import choose_fold_count, make_k_fold
from skitr.utils.dataframes import is_frame, to_pandas
from skitr.utils.labels import factorize_labels, parse_labels
from skitr.utils.types import Estimator, FloatArray, Labels, Table, Target
from skitr.utils.validation import RowAligner, parse_numbers

MAX_ARMS = 100


def estimate_rewards(
    q_learner: Estimator, X: Table, y: Target, data: TreatmentData, seed: int
) -> FloatArray:
    """Return AIPW scores of shape (n_samples, n_arms), cross-fitted by group."""
    cv = make_k_fold(data, seed, n_folds=choose_fold_count(data))
    role = ModelRole("the model of the outcome (see q_learner=)")
    nuisance, _ = cross_fit_nuisance(q_learner, X, y, data, cv=cv, role=role)
    return ArmRanking.from_data(data).demote_unsupported_arms(
        nuisance.compute_aipw_scores()
    )


def parse_rewards(rewards: Any, X: Table) -> tuple[Labels, FloatArray]:
    """Return the sorted arms of `rewards`, and its columns in that order."""
    if is_target(rewards):
        raise TypeError("rewards is a target from make_target. Pass it to fit instead.")
    if not is_frame(rewards):
        rewards = rewards if hasattr(rewards, "shape") else np.array(rewards, object)
    shape = rewards.shape
    if len(shape) != 2 or shape[0] != len(X) or not 2 <= shape[1] <= MAX_ARMS:
        raise ValueError(
            f"rewards needs a row for each of the {len(X):,} rows of X, and a column "
            f"for each of 2 to {MAX_ARMS} arms; got shape {shape}. For the effects of "
            "one treatment, pass pd.DataFrame({'control': 0, 'treated': effects})."
        )
    RowAligner().check_indexes(X=X, rewards=rewards)
    frame = to_pandas(rewards) if is_frame(rewards) else pd.DataFrame(rewards)
    labels = parse_labels("The header of rewards", pd.Series(list(frame.columns)))
    arms, codes = factorize_labels(labels)
    if len(arms) < len(labels):
        raise ValueError("rewards has duplicate column names. Pass one column per arm.")
    columns = [
        parse_numbers(f"Column {name!r} of rewards", column)
        for name, column in frame.items()
    ]
    return arms, np.column_stack([columns[k] for k in codes.argsort()])
