"""The tables and charts that --assets writes for a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import people

import aadcache
from aadcache import AadcacheError

HOSTILE = [r"\input{x} 50%", "=1+1", "../a_b & $日本"]


STEM = "paper/truth-across-group--"


def save(wrong=0, require=None, attr="group", overwrite=False):
    rows = pd.DataFrame({"group": ["a", "b"] * 50, "truth": [0] * 50 + [1] * 50})
    rows["prediction"] = rows["truth"].where(rows.index >= wrong, 1)
    rows["other"] = rows["group"]
    report = aadcache.audit(rows, attr=attr, require=require)
    return report.save_assets("paper", overwrite=overwrite)


def test_tables_and_charts_of_hostile_labels_become_files_that_compile(run):
    features, labels = people(400)
    labels["../who"] = np.resize(HOSTILE, 400)
    aadcache.import_features(features, labels=labels)
    report = aadcache.fit(attr="../who", method=["traditional", "linear"], seeds=2, epochs=1)
    run("report --assets paper")
    files = sorted(Path("paper").glob("[!.]*"))
    assert all(re.fullmatch(r"[a-z0-9-]+\.(tex|csv|pdf|png)", file.name) for file in files)
    stem = "paper/table-gender-across-who--"
    assert Path(f"{stem}error-rates.pdf").read_bytes().startswith(b"%PDF")
    assert Path(f"{stem}calibration.png").read_bytes().startswith(b"\x89PNG")

    results = pd.read_csv(f"{stem}results.csv", dtype=str).set_index("model")["overall"]
    seeds = report.runs.groupby("model")["accuracy"]
    mean, spread = seeds.mean()["traditional"], seeds.std()["traditional"]
    assert results["traditional"] == f"{mean:.1f} ± {spread:.1f}"
    assert "'=1+1" in Path(f"{stem}results.csv").read_text()
    fragment = Path(f"{stem}results.tex").read_text()
    assert rf"\textbf{{{seeds.mean().max():.1f}" in fragment and r"\caption{" in fragment

    if shutil.which("pdflatex"):
        inputs = [
            rf"\input{{{file.as_posix()}}}\clearpage" for file in files if file.suffix == ".tex"
        ]
        start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        Path("main.tex").write_text("\n".join([start, *inputs, r"\end{document}"]))
        done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "main"], capture_output=True)
        assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]


def test_the_best_is_the_highest_accuracy_and_the_lowest_gap_but_never_a_constant_model():
    rows = pd.DataFrame({"group": ["a"] * 100 + ["b"] * 100, "truth": [0, 1] * 100, "constant": 0})
    rows["sharp"] = rows["truth"].where(rows.index >= 10, 1 - rows["truth"])
    rows["even"] = rows["truth"].where(~rows.index.isin([*range(22), *range(100, 120)]), 0)
    report = aadcache.audit(rows, attr="group", prediction=["sharp", "even", "constant"])
    lines = report.render("markdown", brief=True).splitlines()
    sharp, even, constant = (line for line in lines if re.match(r"\| (sharp|even|constant) ", line))
    assert "**95.00** | 5.00" in sharp and "89.50 | **0.50**" in even and "**" not in constant


def test_earlier_assets_are_replaced_until_someone_edits_one():
    fragment, table = Path(f"{STEM}accuracy.tex"), Path(f"{STEM}accuracy.csv")
    save(wrong=1)
    assert fragment in save(wrong=2) and "98.00" in fragment.read_text()
    table.write_text("mine")
    with pytest.raises(AadcacheError, match="left alone"):
        save(wrong=3)
    assert "98.00" in fragment.read_text() and table.read_text() == "mine"
    save(wrong=3, overwrite=True)
    assert "97.00" in fragment.read_text() and "97.00" in table.read_text()


@pytest.mark.parametrize("is_link", [False, True])
def test_a_users_file_of_the_same_name_is_left_alone(is_link):
    Path("paper").mkdir()
    Path("mine").write_text("mine")
    if is_link:
        Path(f"{STEM}accuracy.tex").symlink_to("../mine")
    else:
        shutil.copy("mine", f"{STEM}accuracy.tex")
    with pytest.raises(AadcacheError, match="--accuracy.tex"):
        save()
    assert [file.read_text() for file in Path("paper").iterdir()] == ["mine"]


@pytest.mark.parametrize("folder", ["a-file", "data/cache"])
def test_a_bad_folder_is_refused_before_the_work(folder, cache, run):
    Path("a-file").write_text("mine")
    assert "Choose another place" in run(f"report --assets {folder}", status=1).stderr


def test_a_sections_own_leftovers_go_unless_they_were_edited():
    of_another_section = save(attr=["group", "other"], require="accuracy>=50")
    save(require="accuracy>=50")
    edited, mine = Path(f"{STEM}requirements.csv"), Path(f"{STEM}mine.tex")
    edited.write_text("edited")
    mine.write_text("mine")
    written = save()
    assert set(Path("paper").glob("[!.]*")) == {*written, edited, mine, *of_another_section}


def test_a_report_that_is_named_like_the_assets_is_no_leftover(run):
    Path("t.csv").write_text("truth,prediction,group\n" + "a,a,x\nb,a,x\na,a,y\nb,b,y\n" * 10)
    run(f"audit t.csv --attr group --output {STEM}report.tex --assets paper")
    assert Path(f"{STEM}report.tex").exists()
