"""Parameter access for ensembles whose members have names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from skitr.utils.messages import format_values
from skitr.utils.sklearn_bases import BaseEstimator
from skitr.utils.types import Estimator


class BaseEnsemble(BaseEstimator, ABC):
    """Exposes each member as a parameter, so that a search can tune or drop it.

    The parameter `_members_parameter` holds (name, estimator) pairs, a mapping of them,
    or None for the defaults.
    """

    _members_parameter: ClassVar[str]
    _members_example: ClassVar[str]

    @staticmethod
    @abstractmethod
    def default_members() -> list[tuple[str, Estimator]]:
        """Return the default library as a new list, to extend or to trim."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of each member as ``<name>__<param>``."""
        params: dict[str, Any] = super().get_params(deep)
        for name, member in self._get_members() if deep else []:
            params[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{k}": v for k, v in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A member's name replaces it, or drops it if set to "drop"."""
        parameter = self._members_parameter
        value = params.pop(parameter, getattr(self, parameter))
        setattr(self, parameter, value)
        if value is None and params.keys() - self.get_params().keys():
            defaults = self.default_members()
            if dict(defaults).keys() & {key.partition("__")[0] for key in params}:
                setattr(self, parameter, defaults)
        members = self._get_members()
        if params.keys() & dict(members).keys():
            replaced = [(name, params.pop(name, old)) for name, old in members]
            setattr(self, parameter, replaced)
        return super().set_params(**params)

    def _get_members(self) -> list[tuple[str, Estimator]]:
        """Return the (name, estimator) pairs, or [] if malformed; `fit` then raises."""
        members = getattr(self, self._members_parameter)
        members = list(members.items()) if isinstance(members, Mapping) else members
        is_valid = isinstance(members, list | tuple) and all(
            isinstance(m, list | tuple) and len(m) == 2 and isinstance(m[0], str)
            for m in members
        )
        return list(members) if is_valid else []

    def _parse_members(self) -> dict[str, Estimator]:
        """Validate the names, and return the members that are not dropped."""
        value = getattr(self, self._members_parameter)
        pairs = self.default_members() if value is None else self._get_members()
        names = [name for name, _ in pairs]
        members = {name: member for name, member in pairs if member != "drop"}
        if not members:
            raise ValueError(
                f"{self._members_parameter} must list one or more (name, estimator) "
                f"pairs, as in {self._members_example}; got {value!r}."
            )
        reserved = self.get_params(deep=False)
        invalid = [n for n in names if names.count(n) > 1 or "__" in n or n in reserved]
        if invalid:
            raise ValueError(
                f"Rename the members {format_values(invalid)}. Each name must be "
                "unique, differ from the parameter names, and not contain '__'."
            )
        return members
