"""Turn the docstrings' LaTeX into MathML, which browsers draw without a script."""

import re

from griffe import Extension
from latex2mathml.converter import convert

INLINE = re.compile(r":math:`([^`]+)`")
DISPLAYED = re.compile(r"^\.\. math::\s+(.+?)$(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)


class Formulas(Extension):
    """Rewrite each docstring as it is read."""

    def on_instance(self, *, obj, **_):
        """Replace the formulas of one module, class or function."""
        if obj.docstring:
            # Markdown would start a new block at a line that begins with a bare <math>.
            text = INLINE.sub(
                lambda match: f"<span>{convert(match[1])}</span>", obj.docstring.value
            )
            obj.docstring.value = DISPLAYED.sub(
                lambda match: convert(match[1], display="block"), text
            )
