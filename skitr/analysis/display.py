"""The display methods that results share."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any

from skitr.reporting.summary import render_summary
from skitr.reporting.views import ComparisonView, RuleView
lazy from skitr.plotting import plot_comparison
lazy from skitr.reporting.html import render_template


def write_page(page: str, path: str | PathLike[str] | None) -> str | None:
    """Write an HTML page to `path` in UTF-8, or return it if `path` is None."""
    if path is None:
        return page
    Path(path).write_bytes(page.encode("utf-8", "backslashreplace"))
    return None


class ComparisonDisplay(ABC):
    """Renders text, HTML and the plot from one `ComparisonView`."""

    @abstractmethod
    def _build_view(self) -> ComparisonView: ...

    @abstractmethod
    def _build_rule_views(self) -> dict[str, dict[str, RuleView]]:
        """Return the rules that the page may show, by outcome and rule name."""

    def summary(self) -> str:
        """State whether personalizing helps, and tabulate the estimated values."""
        return render_summary(self._build_view())

    def __repr__(self) -> str:
        return self.summary()

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each rule's value and interval against the best single arm.

        Parameters
        ----------
        ax : Axes, or one for each outcome, default=None
            The target axes. None creates a figure sized to the content.

        Returns
        -------
        ax : Axes, or an array of them for several outcomes
            As from `skitr.plotting.plot_comparison`.
        """
        return plot_comparison(self, ax=ax)

    def to_html(
        self, path: str | PathLike[str] | None = None, *, title: str | None = None
    ) -> str | None:
        """Write a report for clinicians, as one self-contained HTML page.

        It shows a personalized rule only if the test found evidence for personalizing,
        and it holds summaries but no subject's row.

        Parameters
        ----------
        path : str or path, default=None
            The file to write, in UTF-8. An existing one is replaced.
        title : str, default=None
            The page's heading, such as the name of the study.

        Returns
        -------
        page : str or None
            The page itself if there is no `path`.
        """
        view, rules = self._build_view(), self._build_rule_views()
        page = render_template("page.html", view, rules=rules, title=title)
        return write_page(page, path)

    def _repr_html_(self) -> str:
        return render_template("notebook.html", self._build_view())
