import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, choices, noise_image, people, photo_folder

import aadcache
from aadcache import AadcacheError

PIPELINE = """
[import]
features = "x.npy"
labels = "y.csv"
dataset = "utkface"
[each]
attr = ["ethnicity", "age"]
[[fit]]
method = ["traditional", "aad"]
lambda = 2
epochs = 1
no-standardize = true
[report]
output = ["out.md", "out.json"]
"""


def write(text):
    features, labels = people()
    np.save("x.npy", features)
    labels.to_csv("y.csv", index=False)
    Path("p.toml").write_text(text)


def test_a_pipeline_equals_its_flags_and_redoes_nothing(run):
    write(PIPELINE)
    run("run p.toml")
    times = {path: path.stat().st_mtime_ns for path in Path("data/runs").glob("*/config.json")}
    run("run p.toml")
    run("fit --attr age --epochs 1 --no-standardize")
    assert times == {
        path: path.stat().st_mtime_ns for path in Path("data/runs").glob("*/config.json")
    }
    assert len(times) == 4 and "across age" in Path("out.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs = 1", "epoch = 1", "Unknown setting in .fit. 'epoch'"),
        ("epochs = 1", "epochs = 'ten'", "wrong type"),
        ("epochs = 1", "epochs = true", "wrong type"),
        ('"aad"', '"magic"', "Unknown method"),
        ("[report]", "[evaluate]\n[report]", "needs cache"),
        ("[report]", "[slices]\noutput = 'out.md'\n[report]", "Two pages"),
        ("[report]", "[report]\nrequire = 'luck>=5'", "luck"),
        ("[report]", "[reports]", "Unknown table"),
        ('labels = "y.csv"', "", "needs labels"),
        ("[each]", "[each", "line 6"),
        ("[each]", "[each]\nepochs = [2, 3]", "would do nothing"),
        ("[each]", "[each]\nepoch = [2, 3]", "Unknown setting in .each."),
        ("epochs = 1", "standardize = true", "sets standardize twice"),
        ("[report]", "[Report]\n[report]", "two spellings"),
        ("[report]", "[report]\ncache = 'other'", "Unknown cache in .report."),
        ("[report]", "[probe]\ncache = 'other'\n[report]", "Unknown cache in .probe."),
        ("[report]", "[report]\ncut = 'age=5'", "--cut draws"),
        ("[report]", "[report]\nfaces = true", "--faces needs"),
        ("[report]", "[report]\nformat = 'json'", "says markdown"),
        ('"out.md"', '"y.csv"', "one of the inputs"),
        ('"out.md"', '"p.toml"', "one of the inputs"),
        ('"out.md"', '"out.pdf"', "cannot write"),
    ],
)
def test_a_mistake_is_refused_before_any_work(old, new, message):
    write(PIPELINE.replace(old, new))
    with pytest.raises(AadcacheError, match=message):
        aadcache.run("p.toml")
    assert not Path("data").exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_pipelines_are_valid(path):
    """The whole file is checked before the images are looked for."""
    dataset = path.stem.rpartition("-")[2]
    with pytest.raises(AadcacheError, match=rf"There is no folder data.{dataset}\."):
        aadcache.run(path)


def test_a_table_has_every_keyword_of_its_command():
    def choices_in(text):
        Path("p.toml").write_text(text)
        return set(choices(lambda: aadcache.run("p.toml")))

    tables = choices_in("[unknown]") - {"each"}
    assert {"extract", "import", "fit", "report"} <= tables
    for table in tables:
        function = getattr(aadcache, "import_features" if table == "import" else table)
        keywords = set(inspect.signature(function).parameters)
        keywords -= {"data", "run", "runs", "preprocessing"}
        if table != "fit":
            keywords -= {"method"}  # the fits say which of the user's own methods there are
        header = "[[fit]]" if table == "fit" else f"[[fit]]\n[{table}]"
        settings = choices_in(f"{header}\nunknown = 1") - {"output", "format", "assets"}
        assert {keyword.strip("_").replace("_", "-") for keyword in keywords} == settings


def test_the_papers_pipeline_makes_every_table_and_figure():
    for n in range(56):
        noise_image(Path(f"data/utkface/{(9, 40)[n % 2]}_{n // 2 % 2}_{n // 4 % 2 * 2}_{n}.jpg"), n)
    text = (ROOT / "pipelines/paper-utkface.toml").read_text()
    shorter = text.replace("seeds = [5]", "seeds = [2]\nepochs = [1]").replace(', "conv"', "")
    Path("p.toml").write_text(shorter.replace('["ethnicity", "age"]', '["ethnicity"]'))
    aadcache.run("p.toml", weights="random")
    page = Path("data/reports/p.html").read_text()
    for part in (
        "(published)",
        "Confusion",
        "t-SNE",
        "The ablation",
        "Deviations",
        "untrained",
        "aad λ=2 raw",
    ):
        assert part in page
    assert "image/jpeg" not in page
    assert "image/jpeg" in aadcache.report(faces=True).render("html")


def test_the_flags_take_the_place_of_the_files_settings(run):
    text = PIPELINE.replace("[[fit]]", "[[fit]]\ncache = 'utkface'\nlayer = 'Embedding'")
    write(text.replace('output = ["out.md", "out.json"]', "format = 'json'"))
    assert "no [extract] table for --root" in run("run p.toml --root photos", status=1).stderr
    run("run p.toml --name mine --output report")
    assert set(aadcache.list_runs()["cache"]) == {"mine"}
    assert Path("report").read_text().startswith("{")


def test_a_pipeline_with_faces_also_writes_formats_without(run):
    photo_folder(Path("data/table"), 24)
    Path("p.toml").write_text(
        "[extract]\ndataset = 'table'\nweights = 'random'\n"
        "[[fit]]\nattr = 'ethnicity'\nepochs = 1\n"
        "[report]\nfaces = true\noutput = ['r.md', 'r.html']"
    )
    run("run p.toml")
    assert "image/jpeg" in Path("r.html").read_text() and Path("r.md").exists()


def test_a_pipeline_evaluates_and_slices_its_selected_model(cache, run):
    features, labels = people(300, seed=3)
    aadcache.import_features(features, labels=labels.assign(file="b" + labels["file"]), name="new")
    Path("p.toml").write_text(
        '[[fit]]\ncache = "utkface"\nmethod = ["jtt", "auto"]\n[slices]\nformat = "json"\n'
        '[evaluate]\ncache = "new"\noutput = "new.json"\nrequire = "accuracy>=99.9"\n'
        '[report]\noutput = "r.txt"\n'
    )
    run("run p.toml", status=3)
    tested = json.loads(Path("new.json").read_text())["runs"]
    assert {(one["tested_on"], one["n_test"]) for one in tested} == {("new", 300)}
    assert tested[-1]["method"] == "auto"
    assert "slices" in json.loads(Path("data/reports/p-slices.json").read_text())


def test_a_pipeline_holds_its_model_to_requirements(cache, run):
    fit = '[[fit]]\nmethod = "traditional"\nepochs = 1\n'
    report = '[report]\noutput = "r.txt"\nassets = "paper"\nrequire = "accuracy>=99.9"\n'
    Path("gate.toml").write_text(fit + report)
    run("run gate.toml", status=3)
    assert Path("r.txt").exists() and list(Path("paper").glob("*--requirements.tex"))


def test_a_pipelines_requirements_are_for_each_model_but_its_baselines(cache):
    fits = '[[fit]]\nmethod = ["dfr", "leace"]\n[[fit]]\nmethod = "linear"\n'
    report = '[report]\noutput = "r.txt"\nrequire = "recall>=50"\npositive = "male"\n'
    Path("p.toml").write_text(fits + report)
    assert aadcache.run("p.toml").requirements["model"].tolist() == ["dfr", "leace"]
    assert aadcache.list_runs(selected=True)["method"].tolist() == ["dfr"]
