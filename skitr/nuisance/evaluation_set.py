"""The rows and targets that every evaluator starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from skitr.data.checks.rejected_score import is_in_fold
from skitr.data.checks.repeated_rows import group_repeated_rows
from skitr.data.outcomes.identification import check_outcomes_identified
from skitr.data.outcomes.observation import list_incomplete_outcomes
from skitr.data.target import check_target
from skitr.data.zero_weight_rows import omit_zero_weight_rows
from skitr.nuisance.pseudo_outcomes import complete_test_set
from skitr.utils.dataframes import as_table
from skitr.utils.parallel import Workers
from skitr.utils.types import Table, Target


class EvaluationSet(NamedTuple):
    """Rows of positive weight, with any repeated rows as groups.

    Rules learn from `y`, and are scored on `complete_y`, which has cross-fitted
    pseudo-outcomes. For fully observed outcomes they are the same object.
    """

    X: Table
    y: Target
    complete_y: Target

    @classmethod
    def from_rows(cls, X: Table, y: Any, workers: Workers) -> Self:
        """Group the repeated rows, and cross-fit the pseudo-outcomes."""
        y = group_repeated_rows(X, y)
        return cls(X, y, complete_test_set(X, y, workers=workers))


@contextmanager
def prepare_evaluation_set(
    X: Any, y: Any, verbose: bool | None = None
) -> Iterator[EvaluationSet]:
    """Yield the set; a positivity error in the block gets a mask of all rows of X."""
    with omit_zero_weight_rows(as_table(X), y) as (X, y):
        # A subset may lack the follow-up that make_target verified. A fold of an
        # identified study lacks it only by chance.
        if list_incomplete_outcomes(y) and not is_in_fold():
            check_outcomes_identified(check_target(y), is_subset=True)
        yield EvaluationSet.from_rows(X, y, Workers(verbose=verbose))
