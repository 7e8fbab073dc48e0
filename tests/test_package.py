"""The package as a whole: imports, docstrings, examples and the manual."""

import pkgutil
import re
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import skitr
import skitr.datasets
import skitr.metrics
import skitr.plotting

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [skitr, skitr.datasets, skitr.metrics, skitr.plotting]


def read_text(path):
    return (ROOT / path).read_text(encoding="utf-8")


def test_import_skitr_does_not_load_lazy_dependencies():
    program = "import sys, skitr, skitr.datasets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "skitr" in loaded
    lazy_dependencies = {
        "numba",
        "lightgbm",
        "matplotlib",
        "mlxtend",
        "jinja2",
        "polars",
    }
    assert not lazy_dependencies & set(loaded)


@pytest.mark.parametrize("module", MODULES)
def test_public_docstrings_contain_a_doctest(module):
    public = [getattr(module, name) for name in module.__all__]
    assert not [each for each in public if callable(each) and ">>>" not in each.__doc__]


def test_architecture_page_names_existing_modules_and_attributes():
    packages = "|".join(path.parent.name for path in ROOT.glob("skitr/*/__init__.py"))
    names = re.findall(
        rf"`((?:{packages})\.[\w.]+)`", read_text("docs/architecture.md")
    )
    assert len(names) > 10
    for name in names:
        pkgutil.resolve_name(f"skitr.{name}")


@pytest.mark.parametrize("contents", ["README.md", "docs/index.md"])
def test_table_of_contents_links_every_page(contents):
    linked = re.findall(r"([\w-]+\.md)[)#]", read_text(contents))
    assert {page.name for page in PAGES} - set(linked) <= {"README.md", "index.md"}


def test_changelog_first_heading_equals_version():
    assert (
        re.search(r"^## (.*)", read_text("docs/changelog.md"), re.M)[1]
        == skitr.__version__
    )


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("quickstart", "Personalizing beats the best single arm, diet+exercise"),
        ("star", "No evidence that personalizing beats the best single arm"),
        ("star_two_scores", "No evidence that personalizing beats"),
        ("licorice_gargle", "No evidence that personalizing beats"),
        ("colon", "Everyone gets Lev+5FU"),
        ("nhefs", "These estimates are about the"),
    ],
)
def test_example_script_prints_expected_conclusion(example, expected, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_campaign_example_writes_scores_within_budget(tmp_path, monkeypatch, capsys):
    script, output = ROOT / "examples" / "campaign.py", tmp_path / "scores.csv"
    monkeypatch.setattr(sys, "argv", [str(script), "--output", str(output)])
    runpy.run_path(str(script), run_name="__main__")
    assert "Targeting beats" in capsys.readouterr().out
    treated = pd.read_csv(output)["allocation"] != "none"
    assert (len(treated), treated.sum()) == (4000, 1200)


def test_gallery_saves_a_figure_for_every_plot_function(tmp_path, monkeypatch):
    script = ROOT / "examples" / "gallery.py"
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    saved = {f"plot_{path.stem}" for path in tmp_path.glob("*.png")}
    assert saved >= set(skitr.plotting.__all__)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_page_snippets_run_and_links_resolve(page, tmp_path, monkeypatch):
    text = read_text(page)
    monkeypatch.chdir(tmp_path)
    languages = re.findall(r"^ *```(\w+)", text, flags=re.MULTILINE)
    assert "py" not in languages, "Write ```python, so that the snippet runs."
    snippets = re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)
    if "LocalCluster(" in text:
        # Threads start much sooner than processes, which test_dask.py covers.
        cluster = pytest.importorskip("distributed").LocalCluster
        threaded_cluster = partial(cluster, processes=False, protocol="tcp://")
        monkeypatch.setattr("distributed.LocalCluster", threaded_cluster)
    # Past 20 open figures matplotlib warns, and doctests leave theirs open.
    plt.close("all")
    exec(compile("\n".join(snippets), page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert not [link for link in links if not (page.parent / link).exists()]
