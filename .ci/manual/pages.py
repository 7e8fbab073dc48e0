"""MkDocs hooks that generate the API reference, and a page for each linked example."""

import inspect
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
PUBLIC_MODULES = ["skitr", "skitr.datasets", "skitr.metrics", "skitr.plotting"]
EXAMPLE_LINK = re.compile(r"\]\(\.\./(examples/[\w/]+)\.py\)")


def get_summary(public):
    """Return the first line of a docstring, or a constant's value."""
    if not callable(public):
        return f"`{public!r}`"
    return inspect.getdoc(public).splitlines()[0].replace("``", "`")


def format_reference(module_name, pages):
    """Return a module's tables, one per defining package, and add to `pages`."""
    module, rows = import_module(module_name), defaultdict(list)
    for name in module.__all__:
        public, path = getattr(module, name), f"{module_name}.{name}"
        pages[f"reference/{path}.md"] = f"---\ntitle: {path}\n---\n::: {path}"
        package = ".".join(getattr(public, "__module__", module_name).split(".")[:2])
        rows[package].append(
            f"| [`{name}`](reference/{path}.md) | {get_summary(public)} |"
        )
    lines = [f"\n## {module_name}"]
    for package in sorted(rows):
        if len(rows) > 1:
            lines.append(f"\n### {package.removeprefix('skitr.').capitalize()}")
        lines += ["\n| Name | Summary |", "|---|---|", *rows[package]]
    return "\n".join(lines) + "\n"


def on_files(files, config):
    """Generate the pages, and point the manual's links at them."""
    pages = {}

    def link_example(match):
        script = f"{match[1]}.py"
        code = (ROOT / script).read_text(encoding="utf-8")
        pages[f"{match[1]}.md"] = f"# {script}\n\n```python\n{code}```"
        return f"]({match[1]}.md)"

    for page in files.documentation_pages():
        text = EXAMPLE_LINK.sub(link_example, page.content_string)
        if page.src_uri == "reference.md":
            text += "".join(format_reference(name, pages) for name in PUBLIC_MODULES)
        page.content_string = text
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    return files
