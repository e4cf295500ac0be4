"""However the evidence against a bad model is damaged, no command lets that model pass.

Nothing can notice a group that leaves no trace at all. So the damage here spares either the
failing group's name on its training rows, or the mere presence of its test rows.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from three_sites import FAILING, TASK, fitted, patients

import aadcache
from aadcache.cli import cli

REQUIREMENTS = [
    "worst_cell>=75",
    "worst_recall>=75",
    "worst_false_positive_rate<=25",
    "equalized_odds_gap<=20",
    "accuracy_gap<=20",
    "accuracy>=90",
]


def setting(column, value, rows):
    def damage(table):
        if column in table:
            table.loc[table[rows], column] = value
        return table

    return damage


def respelled(how):
    return lambda table: table.assign(site=table["site"].map(how)) if "site" in table else table


# The masks are columns: `tested` has the failing group's test rows, and `wrong` its mistakes.
DAMAGE = {
    "drop its test rows": lambda table: table[~table["tested"]],
    "blank its site": setting("site", "", "tested"),
    "blank the site of its mistakes": setting("site", "", "wrong"),
    "blank the truth of its mistakes": setting("ill", "", "wrong"),
    "write NA as its truth": setting("ill", "NA", "tested"),
    "write -1 as the truth of its mistakes": setting("ill", "-1", "wrong"),
    "blank its wrong predictions": setting("prediction", "", "wrong"),
    "call it Other": setting("site", "Other", "tested"),
    "call it by a good group's name": setting("site", "North", "tested"),
    "call its mistakes Other": setting("site", "Other", "wrong"),
    "move it to the training side": setting("split", "train", "tested"),
    "move it to the validation side": setting("split", "val", "tested"),
    "blank its split": setting("split", "", "tested"),
    "blank the split of its mistakes": setting("split", "", "wrong"),
    "spell the sites in lower case": respelled(str.lower),
    "respell the sites": respelled(lambda site: site and f"{site} clinic"),
    "rename the column": lambda table: table.rename(columns={"site": "clinic"}),
    "drop the column": lambda table: table.drop(columns="site", errors="ignore"),
}
DAMAGE_TO_A_RUN = [
    lambda run: None,
    lambda run: (run / "config.json").write_text("{}"),
    lambda run: (run / "predictions.csv").write_text("file,split\n"),
    lambda run: (run / "model.safetensors").unlink(),
    shutil.rmtree,
]


def prepared(folder, **options):
    """A run, and its rows with its predictions. An earlier run, on the good sites, is a decoy."""
    features, labels = patients(**options)
    fitted(features, labels, data=folder / "data", keep="site=North,South")
    run_id = aadcache.fit(data=folder / "data", **TASK).runs["id"][0]
    labels["prediction"] = aadcache.predict(run_id, features, data=folder / "data")["prediction"]
    labels["tested"] = (labels["site"] == FAILING) & (labels["split"] == "test")
    labels["wrong"] = labels["tested"] & (labels["prediction"] != labels["ill"])
    return folder / "data", run_id, features, labels


@pytest.fixture(scope="module")
def bad_model(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("bad"))


@pytest.fixture(scope="module")
def good_model(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("good"), is_fair=True)


def statuses(data, run_id, features, table, requirement, harm_run=lambda run: None):
    """The exit status of each way to a verdict. They run in order, in one data folder."""

    def status(*words):
        return CliRunner().invoke(cli, words, catch_exceptions=False).exit_code

    shutil.copytree(data, "data")
    table = table.drop(columns=["tested", "wrong"])
    table.to_csv("predictions.csv", index=False)
    table.drop(columns="prediction").to_csv("labels.csv", index=False)
    np.save("features.npy", features[table.index])
    gate = "--require", requirement
    attr = "--attr", next((name for name in ("site", "clinic") if name in table), "none")

    found = {"audit": status("audit", "predictions.csv", "--truth", "ill", *attr, *gate)}
    status("import", "features.npy", "--labels", "labels.csv", "--name", "later")
    found["evaluate"] = status("evaluate", run_id, "--cache", "later", *gate)
    found["evaluate --attr"] = status("evaluate", run_id, "--cache", "later", *attr, *gate)
    harm_run(Path("data/runs", run_id))
    found["report"] = status("report", *gate)
    found["report RUN"] = status("report", run_id, *gate)

    fit = f'[[fit]]\ncache = "later"\ntarget = "ill"\nattr = "{attr[1]}"\nmethod = "linear"\n'
    Path("p.toml").write_text(f'{fit}[report]\noutput = "r.json"\nrequire = "{requirement}"')
    found["run"] = status("run", "p.toml")
    found["report after a new fit"] = status("report", "--cache", "later", *gate)
    return found


@pytest.mark.parametrize("seed", range(2 * len(DAMAGE)))
def test_no_damage_lets_a_bad_model_pass(bad_model, seed):
    data, run_id, features, table = bad_model
    rng, kinds = np.random.default_rng(seed), list(DAMAGE)
    # Each kind comes once alone, and once with others.
    chosen = [kinds[seed % len(kinds)], *rng.choice(kinds, seed // len(kinds) * rng.integers(1, 4))]
    table = table.copy()
    for kind in rng.permutation(chosen):
        table = DAMAGE[kind](table).copy()
    harm_run = DAMAGE_TO_A_RUN[seed % len(DAMAGE_TO_A_RUN)]
    found = statuses(data, run_id, features, table, rng.choice(REQUIREMENTS), harm_run)
    assert set(found.values()) <= {1, 3}, (chosen, found)


@pytest.mark.parametrize("seed", range(len(REQUIREMENTS)))
def test_a_good_model_passes_on_slightly_untidy_data(good_model, seed):
    data, run_id, features, table = good_model
    rng, table = np.random.default_rng(seed), table.copy()
    for column, gap in [("site", ""), ("ill", "NA"), ("prediction", "")]:
        table.loc[rng.random(len(table)) < 0.007, column] = gap
    is_shouted = rng.random(len(table)) < 0.1
    table.loc[is_shouted, "site"] = table["site"].str.upper() + " "
    found = statuses(data, run_id, features, table, REQUIREMENTS[seed])
    assert set(found.values()) == {0}, found
