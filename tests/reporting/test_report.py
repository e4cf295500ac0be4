import csv
import doctest
import io
import json
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import people
from rich.cells import cell_len

import aadcache

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "a_b & 50%",
    "[red]|\\$x$ {#^~",
    "\x1b[31m日本 Zoë " + "long " * 25,
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    features, labels = people(500)
    labels["=who"] = np.resize(HOSTILE, 500)
    labels["gender"] = labels["gender"].replace("male", "<b>$m")
    aadcache.import_features(features, labels=labels, data=data)
    aadcache.fit(attr="=who", method=["traditional", "mam", "aad"], seeds=2, epochs=1, data=data)
    return aadcache.report(by="age", cut="age=26", data=data)


@pytest.mark.parametrize("terminal", [{"FORCE_COLOR": "1", "TERM": "dumb"}, {"COLUMNS": "30"}])
def test_text_is_the_same_whatever_the_terminal(hostile, terminal, monkeypatch):
    text = hostile.render()
    for name, value in terminal.items():
        monkeypatch.setenv(name, value)
    assert hostile.render() == text


def test_a_table_that_is_too_wide_for_the_terminal_loses_no_figure(hostile):
    text, markdown = hostile.render(), hostile.render("markdown")
    figure = r"\d+\.\d+ \[-?[\d.]+, -?[\d.]+\]|\d+\.\d+ ± [\d.]+"
    in_tables = Counter(re.findall(figure, "".join(re.findall(r"(?m)^\|.*", markdown))))
    assert len(in_tables) > 30 and in_tables <= Counter(re.findall(figure, text))


def test_the_examples_of_the_methods_that_a_report_inherits_run():
    features, labels = people(200)
    aadcache.import_features(features, labels=labels)
    aadcache.fit(attr="ethnicity", method="linear")
    for name in ("render", "save", "save_assets", "without_faces"):
        method = getattr(aadcache.Report, name)
        (example,) = doctest.DocTestFinder().find(method, globs={"aadcache": aadcache, "pd": pd})
        assert doctest.DocTestRunner().run(example).failed == 0


def test_labels_stay_text_on_the_terminal_in_markdown_and_in_csv(hostile):
    text = hostile.render()
    assert all(label in text for label in HOSTILE[:4]) and "\x1b" not in text
    assert max(map(cell_len, text.splitlines())) <= 100
    markdown = hostile.render("markdown")
    assert "<script>" not in markdown and r"a\_b &amp; 50%" in markdown
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    cells = [cell for row in csv.reader(io.StringIO(hostile.render("csv"))) for cell in row]
    assert "'=who" in cells and not any(cell.startswith("=") for cell in cells)
    assert set(HOSTILE[:4]) < set(json.loads(hostile.render("json"))["runs"][0]["groups"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(hostile):
    hostile.save("report.tex")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "report.tex"], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    assert r"\toprule" in Path("report.tex").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(hostile, tmp_path):
    page = hostile.render("html")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    check = """<script>onload = () => document.title = JSON.stringify([
        [...document.images].map(image => image.naturalWidth > 0), document.scripts.length,
        document.documentElement.scrollWidth <= innerWidth, document.querySelector("p").className,
        document.body.innerText.includes("=1+1")])</script>"""
    Path("page.html").write_text(re.sub("<meta http-equiv.*", "", page) + check)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=600,900 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(re.search("<title>(.*)</title>", dom)[1]) == [
        [True] * 7,
        1,
        True,
        "finding",
        True,
    ]


def test_splits_are_shown_as_a_spread_and_never_pooled(cache):
    report = aadcache.fit(splits=3, seeds=2, epochs=1)
    main = report.summary.query("attribute == 'ethnicity'")
    assert main["split_seed"].tolist() == [0, 1, 2] and set(main["seeds"]) == {2}
    assert f"{main['accuracy'].min():.1f} to {main['accuracy'].max():.1f}" in report.render()


def test_every_attribute_and_intersection_is_reported_with_the_papers_figures(cache):
    report = aadcache.fit(epochs=1)
    assert report.summary["attribute"].tolist() == ["ethnicity", "age", "ethnicity × age"]
    assert re.search(r"aad \(published\) +88.12 +85.37 +86.75 +1.37", report.render())
    assert "published" not in aadcache.fit(epochs=1, protocol="all").render()


def test_printed_commands_repeat_the_runs(run):
    features, labels = people(rare=0.2)
    aadcache.import_features(features, labels=labels)
    aadcache.fit(attr="age", cut="age=20", keep="age=3..", epochs=1, standardize=False)
    options = {"recode": "ethnicity:Asian=East Asian", "split_seed": 4, "seeds": 2}
    aadcache.fit(attr="ethnicity", method=["mtl", "linear"], epochs=1, **options)
    before = set(aadcache.list_runs()["id"])
    lines = aadcache.report().render().replace("\\\n", "").splitlines()
    aadcache.remove_runs(before)
    for line in lines:
        if line.startswith("  aadcache fit"):
            run(shlex.join(shlex.split(line)[1:]))
    assert set(aadcache.list_runs()["id"]) == before


def test_a_group_without_test_rows_is_undefined():
    features, labels = people()
    labels["split"] = np.where(np.arange(400) < 300, "train", "test")
    labels.loc[:30, "ethnicity"] = "Other"
    aadcache.import_features(features, labels=labels)
    report = aadcache.fit(attr="ethnicity", epochs=1)
    assert json.loads(report.render("json"))["runs"][0]["groups"]["Other"] is None
    assert "Undefined or too small" in report.render()


def test_probes_show_what_stays_readable(cache, run):
    aadcache.fit(method=["aad", "leace"], epochs=2, protocol="all")
    assert "linear after" in run("probe").stdout
    probes = aadcache.report().probes.set_index("model")
    assert probes["linear_before"].min() > 0.95 and probes["linear_after"]["aad"] > 0.95
    assert probes["linear_after"]["leace"] < 0.7


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "html"])
def test_a_heading_that_has_only_a_chart_under_it_goes_with_the_chart(hostile, format):
    assert ("another decision rule" in hostile.render(format)) == (format == "html")


def test_listings_round_settings_and_keep_labels_whole(run):
    features, labels = people(200)
    sites = ["_a clinic with a long name, " * 2 + end for end in ("north", "south")]
    aadcache.import_features(features, labels=labels.assign(site=np.resize(sites, 200)))
    aadcache.fit(attr="ethnicity", lambda_=1 / 3, epochs=1)
    assert " 0.333333 " in run("runs").stdout
    assert all(site in run("info").stdout for site in sites)
