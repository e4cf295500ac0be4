import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, imports_torch

import aadcache
from aadcache.cli import cli


def test_help_and_version_import_nothing_heavy(run):
    assert not imports_torch("--help")
    assert aadcache.__version__ in run("--version").stdout


def test_the_demo_shows_its_planted_bias_and_keeps_to_its_folder(run):
    text = run("demo").stdout
    assert "drawn" in text and "untrained" in text
    assert [path.name for path in Path("data").iterdir()] == ["aadcache-demo"]
    assert "<table>" in Path("data/aadcache-demo/report.html").read_text()
    verdicts = aadcache.report(data="data/aadcache-demo").verdicts
    verdicts = verdicts.set_index(["model", "against", "metric"])["verdict"]
    assert verdicts["auto", "traditional natural", "worst_cell"] == "better"
    assert "Against traditional with the same sampling, aad" in " ".join(text.split())


def test_runs_are_listed_filtered_and_removed_by_prefix(cache, run):
    run("fit --method aad,mam --seeds 9 --epochs 1")
    ids = run("runs --method mam --ids").stdout.split()
    assert (
        len(ids) == 9 and ids[0] in run("runs").stdout and "No runs" in run("runs --stale").stdout
    )
    firsts = [id_[0] for id_ in run("runs --ids").stdout.split()]
    assert "several runs" in run(f"remove {max(firsts, key=firsts.count)}", status=1).stderr
    assert "no run 'zz'" in run(f"remove {ids[0]} zz", status=1).stderr
    run(f"remove {' '.join(id_[:8] for id_ in ids)}")
    assert set(aadcache.list_runs()["method"]) == {"aad"}


def test_the_data_folder_comes_from_the_flag_or_the_environment(cache, run, monkeypatch):
    Path("data").rename("elsewhere")
    assert "There is no cache" in run("info", status=1).stderr
    assert "600 rows" in run("--data elsewhere info").stdout
    monkeypatch.setenv("AADCACHE_DATA", "elsewhere")
    assert "600 rows" in run("info").stdout


def test_the_tutorials_commands_run(run):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    variables = {}
    for line in lines:
        line = re.sub(r"\$(\w+)", lambda match: variables[match[1]], line)
        if assignment := re.fullmatch(r"(\w+)=\$\(aadcache (.*)\)", line):
            variables[assignment[1]] = run(assignment[2]).stdout.strip()
        elif line.startswith("python "):
            subprocess.run([sys.executable, *shlex.split(line)[1:]], check=True)
        else:
            run(line.removeprefix("aadcache "))
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    ):
        exec(block, {})
    assert Path("model.onnx").exists() and Path("predictions.csv").exists()


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_and_flag_is_in_the_reference(name):
    reference = (ROOT / "docs/commands.md").read_text()
    flags = [
        flag for parameter in cli.commands[name].params for flag in parameter.opts if flag[0] == "-"
    ]
    assert [word for word in (f"`{name}", *flags) if word not in reference] == []


def test_every_public_name_is_documented():
    reference = (ROOT / "docs/python.md").read_text()
    assert [
        n
        for n in aadcache.__all__
        if n not in reference or not inspect.getdoc(getattr(aadcache, n))
    ] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runs --method aad --method mam", "given twice"),
        ("report --by age --by gender", "given twice"),
        ("--data a --data b info", "given twice"),
        ("--data '' info", "empty"),
        ("report --output ''", "empty"),
        ("extract --dataset table --weights ''", "empty"),
        ("info ''", "empty"),
    ],
)
def test_a_value_that_would_be_passed_over_is_refused(line, message, run):
    assert message in run(line, status=2).stderr
