"""Errors of candidate rules, recorded so that the other candidates can continue."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class FailureLog:
    """The first error of each candidate that raised, as text.

    Only the `candidates` may fail, and not all of them: any other error propagates.
    Text, unlike an exception, can always be pickled and keeps no fold's data alive.
    """

    def __init__(self, candidates: Iterable[str] = ()) -> None:
        self.candidates = tuple(candidates)
        self.messages: dict[str, str] = {}

    def __contains__(self, name: Any) -> bool:
        return name in self.messages

    def copy(self) -> FailureLog:
        """Return an independent log, for one parallel task."""
        log = FailureLog(self.candidates)
        log.messages.update(self.messages)
        return log

    @contextmanager
    def capture_error(self, name: Any) -> Iterator[None]:
        """Record and suppress an error of the candidate `name`, if another remains."""
        try:
            yield
        except Exception as error:
            if name not in self.candidates:
                raise
            if self.messages.keys() | {name} == set(self.candidates):
                if self.messages:
                    error.add_note(
                        f"All other rules failed too:\n{self._format_messages()}"
                    )
                raise
            self.messages.setdefault(name, f"{type(error).__name__}: {error}")

    def merge_log(self, other: FailureLog) -> None:
        """Add the failures of a task's copy; raise if no candidate remains."""
        for name, message in other.messages.items():
            self.messages.setdefault(name, message)
        if self.messages and len(self.messages) == len(self.candidates):
            raise ValueError(f"All rules failed:\n{self._format_messages()}")

    def drop_failed[K, V](self, by_name: Mapping[K, V]) -> dict[K, V]:
        """Return the entries whose key has not failed."""
        return {name: value for name, value in by_name.items() if name not in self}

    def _format_messages(self) -> str:
        return "\n".join(f"{name!r}: {text}" for name, text in self.messages.items())
