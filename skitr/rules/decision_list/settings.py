"""The validated parameters; lists that differ only in length share their searches."""

from typing import NamedTuple, Self

from skitr.rules.interpretable.support import compute_min_size
from skitr.utils.types import IntArray

DEFAULT_MIN_SHARE = 0.02


class Penalties(NamedTuple):
    """Fractions of the best single arm's mean and total regret, respectively."""

    width_reward: float
    condition_cost: float


class ListSettings(NamedTuple):
    """The parameters of a `DecisionList` except `q_learner` and `max_clauses`."""

    min_share: float
    width_reward: float | None
    condition_cost: float | None
    seed: int
    # True for `min_share=None`.
    adapts_min_share: bool = False

    def adapt_min_share(self, arm: IntArray) -> Self:
        """Raise a default `min_share` so that each clause supports its arm."""
        if not self.adapts_min_share:
            return self
        share = max(self.min_share, compute_min_size(arm) / len(arm))
        return self._replace(min_share=min(share, 0.5))

    @property
    def fixed_penalties(self) -> Penalties | None:
        """The penalties, or None if either must be tuned."""
        if self.width_reward is None or self.condition_cost is None:
            return None
        return Penalties(self.width_reward, self.condition_cost)
