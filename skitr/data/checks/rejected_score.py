"""A score that makes scikit-learn's cross-validation fail.

A search converts an error in `score` to NaN and refits its first candidate. This float
raises afterwards, when scikit-learn looks up its `item` attribute to convert it.
"""

import sys
from traceback import walk_stack
from typing import NoReturn, Self


class RejectedScore(float):
    """The score of an invalid split; a subclass sets `message`."""

    message: str

    @classmethod
    def from_message(cls, message: str) -> Self:
        """Return a NaN score with its own `message`."""
        score = cls("nan")
        score.message = message
        return score

    @property
    def item(self) -> NoReturn:
        """Raise ValueError, outside scikit-learn's `error_score` handler."""
        raise ValueError(self.message)


_SCORING_FUNCTION = ("sklearn.model_selection._validation", "_score")
_FOLD_FUNCTIONS = (
    ("sklearn.model_selection._validation", "_fit_and_score"),
    ("sklearn.model_selection._validation", "_fit_and_predict"),
    ("skitr.utils.parallel", "_run_task"),
)


def is_in_cross_validation() -> bool:
    """Return whether the caller is a scorer that scikit-learn's search has called."""
    return _is_called_by(_SCORING_FUNCTION)


def is_in_fold() -> bool:
    """Return whether the caller runs on a fold of scikit-learn's or skitr's."""
    return _is_called_by(*_FOLD_FUNCTIONS)


def _is_called_by(*functions: tuple[str, str]) -> bool:
    return any(
        (frame.f_globals.get("__name__"), frame.f_code.co_name) in functions
        for frame, _ in walk_stack(sys._getframe())
    )
