"""The common form of classification and treatment choice: a mean loss of decisions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from skitr.data.clusters import count_units, get_unit_codes
from skitr.inference.distribution import ReferenceDistribution
from skitr.preprocessing.encoder import make_array_encoder
from skitr.utils.types import Estimator, FloatArray, IntArray, Labels, Table


@dataclass(frozen=True, eq=False)
class DecisionProblem(ABC):
    """A sample, and each row's loss under each decision.

    Decisions and `observed` (each row's class or arm) are indices into `labels`.
    """

    measure: ClassVar[str]
    model_noun: ClassVar[str]

    X: Table
    labels: Labels
    observed: IntArray
    groups: IntArray | None

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def n_units(self) -> int:
        """The number of groups, or of rows if there are none."""
        return count_units(len(self), self.groups)

    @property
    def unit_codes(self) -> IntArray:
        """Each row's independent unit."""
        return get_unit_codes(len(self), self.groups)

    @property
    def unit_noun(self) -> str:
        """The name of the units, for messages."""
        return "rows" if self.groups is None else "groups"

    @property
    def test_population(self) -> str:
        """The population on which a fitted rule is evaluated, for summaries."""
        return "new subjects" if self.groups is None else "subjects in new groups"

    @property
    def loss_sign(self) -> float:
        """The factor that converts a mean loss to `measure`."""
        return 1.0

    @cached_property
    def encoding(self) -> tuple[Estimator, FloatArray]:
        """An encoder fitted to X alone, and the encoded X."""
        encoder = make_array_encoder()
        return encoder, encoder.fit_transform(self.X)

    @cached_property
    def distribution(self) -> ReferenceDistribution:
        """The reference distribution of a mean loss's t statistic."""
        return ReferenceDistribution.from_groups(self.groups)

    @abstractmethod
    def compute_losses(self, decisions: IntArray) -> FloatArray:
        """Return each row's loss under its decision; rows are the last axis."""

    @abstractmethod
    def predict_decisions(self, rule: Any, X: Table) -> IntArray:
        """Return the decisions of a fitted estimator or a function of X."""

    @abstractmethod
    def fit_clone(self, estimator: Estimator, rows: IntArray) -> Estimator:
        """Return a clone fitted on `rows`."""

    @abstractmethod
    def compute_limit(self, side: int, level: float, mean: Any, variance: Any) -> Any:
        """Return a fixed rule's upper limit for `side` (1 or -1) times its loss.

        `mean` estimates that product. The limit is nondecreasing in `mean` and
        `variance`, so upper bounds on those bound it.
        """

    @abstractmethod
    def convert_interval(
        self, low: float, high: float, decisions: IntArray, level: float
    ) -> tuple[float, float]:
        """Convert an interval for the mean loss of `decisions` to one for `measure`."""

    def compute_interval(
        self,
        decisions: IntArray,
        mean: float,
        variance: float,
        level: float,
        min_margins: Any = (0.0, 0.0),
    ) -> tuple[float, float]:
        """Return a fixed rule's interval for `measure`, from its mean loss.

        It extends at least `min_margins` below and above `mean`. Those margins vanish
        at an error of 0, whereas the fixed rule's interval does not.
        """
        low, high = (
            s * self.compute_limit(s, level, s * mean, variance) for s in (-1, 1)
        )
        low, high = min(low, mean - min_margins[0]), max(high, mean + min_margins[1])
        return self.convert_interval(low, high, decisions, level)
