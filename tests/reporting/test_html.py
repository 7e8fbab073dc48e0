"""The HTML report and the notebook fragment."""

import html
import json
import os
import pickle
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skitr
from skitr import compare_rules
from skitr.reporting.text import SummaryHTMLMixin
from tests.display_support import (
    ARMS,
    COLUMN,
    FAST_OPTIONS,
    OUTCOME,
    SCRIPT,
    extract_text,
    get_cached_comparison,
    make_decision_list,
    make_randomized_target,
    make_trial_with_special_characters,
)

KINDS = ["readable", "black box", "null", "jackknife", "both", "outcomes", "stages"]
CHART, RECIPIENT_TABLE = '<ol class="flow">', '<table class="who">'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def extract_conditions(page):
    return [extract_text(q) for q in re.findall(r'"question">(.*?)</div>', page)]


@pytest.mark.parametrize("kind", KINDS)
def test_to_html_contains_estimates_seed_and_versions_after_pickling(kind, tmp_path):
    result = pickle.loads(pickle.dumps(get_cached_comparison(kind)))
    result.to_html(tmp_path / "report.html", title="Größe <&>")
    text = extract_text((tmp_path / "report.html").read_text(encoding="utf-8"))
    for each in getattr(result, "by_outcome", {"": result}).values():
        column = "jackknife_value" if kind == "jackknife" else "value"
        for name, value in each.table[column].items():
            assert f"{name} {each.format_number(value)} (" in text
    assert "Größe <&>" in text
    assert f"Random seed {0 if kind == 'stages' else 1234}." in text
    assert f"skitr {skitr.__version__}" in text
    assert f"numpy {np.__version__}" in text


def test_to_html_shows_flow_chart_and_signed_gain_of_interpretable_rule():
    result = get_cached_comparison("readable")
    page, best = result.to_html(), result.table.iloc[0]
    assert (
        extract_conditions(page)
        == result.best_rule.to_frame()["condition"].dropna().tolist()
    )
    assert best["value"] < result.table["value"].iloc[1]
    assert (
        f"{result.best_arm}: {result.format_number(best['gain'])} better"
        in extract_text(page)
    )
    assert "black box" not in page


def test_to_html_labels_black_box_and_interpretable_alternative():
    result = get_cached_comparison("black box")
    page, (name, rule) = result.to_html(), result.record.readable
    assert (result.best_name, name) == ("linear", SCRIPT)
    assert page.index("black box") < page.index("not the best rule") < page.index(CHART)
    assert extract_conditions(page) == rule.to_frame()["condition"].dropna().tolist()


def test_to_html_omits_flow_chart_of_rule_on_transformed_columns():
    X, frame, arm = make_trial_with_special_characters()
    X["notes"] = [f"private note {k}" for k in range(len(X))]
    scale = make_column_transformer((StandardScaler(), [COLUMN, "dose"]))
    rules, model = (
        {"scaled": make_pipeline(scale, make_decision_list())},
        make_pipeline(scale, FAST_OPTIONS["outcome_model"]),
    )
    y = make_randomized_target(frame[OUTCOME], arm)
    page = compare_rules(X, y, rules, outcome_model=model, n_repeats=2).to_html()
    assert "black box" in page
    assert CHART not in page
    assert "Could not be summarized: notes." in page
    assert "private" not in page


def test_to_html_omits_rule_unless_significant_and_ranked_first():
    significant = get_cached_comparison("black box")
    for result, expected in [
        (get_cached_comparison("null"), "No evidence that personalizing"),
        (replace(significant, p_value=0.051), "No evidence that personalizing"),
        (get_cached_comparison("jackknife"), "was not tested"),
        (
            replace(significant, best_name=significant.table.index[2]),
            "do not say which rule",
        ),
    ]:
        page = result.to_html()
        assert expected in extract_text(page)
        assert expected in extract_text(result._repr_html_())
        assert CHART not in page
        assert RECIPIENT_TABLE not in page
        assert "Under the best rule" not in page


def test_to_html_uses_holm_adjusted_p_values_for_multiple_outcomes():
    result = get_cached_comparison("outcomes")
    assert f"on 1 of the 2 outcomes: {OUTCOME}." in extract_text(result.to_html())
    assert CHART in result.to_html()
    borderline = {OUTCOME: replace(result[OUTCOME], p_value=0.03)}
    page = replace(result, by_outcome=result.by_outcome | borderline).to_html()
    assert "on any of the 2 outcomes" in page
    assert CHART not in page
    assert RECIPIENT_TABLE not in page
    assert "does not allow for the others" in borderline[OUTCOME].to_html()


def test_to_html_has_flow_charts_and_recipient_table_per_stage():
    result = get_cached_comparison("stages")
    page = result.to_html()
    assert (page.count(CHART), page.count(RECIPIENT_TABLE)) == (3, 2)
    first, second = result.record.recipients["lists"]
    assert set(first.features["column"]) == {"severity", "anxiety"}
    assert (
        second.sizes.to_dict()
        == result.recommendations["lists", 2].value_counts().to_dict()
    )


def test_to_html_and_repr_html_include_population_and_cost_cautions():
    result = get_cached_comparison("readable")
    result = replace(
        result, population="Only <some>.", table=result.table.assign(spend=1250.0)
    )
    for text in map(extract_text, [result.to_html(), result._repr_html_()]):
        assert "Only <some>." in text
        assert "Costs were ignored" in text
        assert "cross_validate_gain" not in text
        assert "1,250" in text


def test_to_html_reports_concentrated_weights_of_regime_and_alternative():
    for kind, name in [("stages", "lists"), ("black box", SCRIPT)]:
        result = get_cached_comparison(kind)
        weights = pd.DataFrame(
            {"n_followers": 90, "effective_size": 90, "heaviest": 0.3},
            index=result.table.index,
        ).assign(represented=1, represented_std_error=0.1)
        weights.loc[name, "effective_size"] = 9
        page = replace(result, weights=weights).to_html()
        assert f'"{name}" rests on 90 subjects who count as 9' in extract_text(page)
        assert "<script" not in page


@pytest.mark.parametrize("kind", KINDS)
def test_repr_html_escapes_names_and_has_no_styles_or_scripts(kind):
    tags = set(re.findall(r"<(\w+)", get_cached_comparison(kind)._repr_html_()))
    assert "table" in tags
    assert not tags & {"style", "script", "link", "html", "body", "img", "i", "u"}


def test_summary_html_mixin_renders_escaped_summary():
    public = [getattr(skitr, name) for name in skitr.__all__]
    assert all(
        hasattr(each, "_repr_html_") for each in public if hasattr(each, "summary")
    )
    result = skitr.Performance("error", 0.2, 0.1, 0.3, 0.95, SCRIPT)
    assert isinstance(result, SummaryHTMLMixin)
    assert "<script" not in result._repr_html_()
    assert extract_text(result._repr_html_()) == " ".join(result.summary().split())


PROBE_PAGE = """<!DOCTYPE html><meta charset="utf-8">%s<pre id="output"></pre><script>
onload = () => { output.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    title: page.title,
    text: page.body.textContent,
    active: page.querySelectorAll("script, img, link, iframe, i, u, [src]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    bars: [...page.querySelectorAll("circle")].map(c => c.getBoundingClientRect().x),
  }))) }
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_to_html_escapes_names_and_has_no_overflow_in_chromium(tmp_path):
    cases = [(kind, width) for kind in KINDS for width in (340, 720, 1000)]
    sources = {k: html.escape(get_cached_comparison(k).to_html()) for k in KINDS}
    frames = "".join(
        f'<iframe width={width} srcdoc="{sources[kind]}"></iframe>'
        for kind, width in cases
    )
    (tmp_path / "all.html").write_text(PROBE_PAGE % frames, encoding="utf-8")
    command = [
        CHROMIUM,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        "--dump-dom",
        (tmp_path / "all.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    output = re.search(r'<pre id="output">(.*?)</pre>', dom.decode(), re.DOTALL)[1]
    pages = dict(zip(cases, json.loads(html.unescape(output)), strict=True))
    for case, page in pages.items():
        assert page["title"] == "Does personalizing treatment help?"
        assert (page["active"], page["overflow"]) == (0, 0), case
    page = pages["readable", 340]
    assert all(name in page["text"] for name in [*ARMS, COLUMN, OUTCOME, SCRIPT])
    values = get_cached_comparison("readable").table["value"]
    assert np.corrcoef(page["bars"], values)[0, 1] > 0.999
