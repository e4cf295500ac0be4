"""`fit --describe`: the guesses serve training, and nothing else."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import config_of, imports_torch, predictions_of
from safetensors.numpy import load_file
from tiny_clip import WIDTH, tiny_clip

import aadcache
from aadcache.extraction.backbones.clip_models import text_space
from aadcache.training import guessing

WORDS = {"male": "a man", "female": "a woman"}
FLAGS = '--describe "male=a man" --describe "female=a woman"'
ROWS, TRAINING_ROWS = 3000, 2000


class World:
    """Embeddings of a tiny CLIP model's space, in which few training rows go against a skew."""

    def __init__(self, folder):
        self.model = tiny_clip(folder)
        self.space = text_space(self.model, None, folder, list(WORDS.values()))
        man, woman = self.space.texts
        others = np.random.default_rng(0).standard_normal((2, WIDTH))
        axes, triangle = np.linalg.qr(np.array([man - woman, self.space.any_image, *others]).T)
        self.axes = (axes * np.sign(np.diag(triangle))).T

    def people(self, named=2.0, unnamed=0.0, blond=1.0):
        """`named` is how far gender shows along the words, and `unnamed` how far elsewhere."""
        rng = np.random.default_rng(1)
        is_training = np.arange(ROWS) < TRAINING_ROWS
        is_male = rng.random(ROWS) < 0.5
        is_blond = is_male == (rng.random(ROWS) < np.where(is_training, 0.05, 0.5))
        sex, hair = 2 * is_male - 1, 2 * is_blond - 1
        signal = np.column_stack([named * sex, np.full(ROWS, 20), unnamed * sex, blond * hair])
        labels = {
            "file": [f"{row}.jpg" for row in range(ROWS)],
            "split": np.where(is_training, "train", "test"),
            "gender": np.where(is_male, "male", "female"),
            "blond": np.where(is_blond, "yes", "no"),
        }
        return signal @ self.axes + rng.standard_normal((ROWS, WIDTH)), pd.DataFrame(labels)

    def store(self, edit=lambda labels: labels, **signals):
        features, labels = self.people(**signals)
        aadcache.import_features(features, labels=edit(labels))

    def fit(self, **options):
        usual = {"target": "blond", "attr": "gender", "method": "auto"}
        return aadcache.fit(**usual | {"describe": WORDS, "text_model": self.model} | options)

    def fit_without_words(self, **options):
        return self.fit(describe=None, text_model=None, **options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def guesses(monkeypatch):
    """The training rows' groups as the methods got them, in the cache's order, for each fit."""
    from aadcache.training import sweep

    seen = []

    def spy(*arguments):
        result = guessing.guess_groups(*arguments)
        seen.append(result.column.sort_index().to_numpy())
        return result

    monkeypatch.setattr(sweep, "guess_groups", spy)
    return seen


def worst_cell(report):
    return report.runs["worst_cell"].item()


def words_of(report):
    return config_of(report.runs["id"][0])["words"]


def text_of(report):
    return " ".join(report.render().split())


def blank(*sides):
    return lambda labels: labels.assign(gender=labels["gender"].mask(labels["split"].isin(sides)))


@pytest.mark.parametrize("method", ["auto", "aad", "groupdro", "dfr", "leace", "linear"])
def test_words_serve_a_method_as_labels_would(world, method):
    world.store(named=3.5)
    options = {"method": method} | ({"epochs": 5} if method in ("aad", "groupdro") else {})
    with_labels = worst_cell(world.fit_without_words(**options))
    assert worst_cell(world.fit(labelled=0, **options)) == pytest.approx(with_labels, abs=3)
    plain = world.fit_without_words(method="linear", labelled=0)
    assert worst_cell(plain) < with_labels - 10


def test_blank_cells_and_hidden_labels_give_the_same_guesses(world, guesses):
    world.store()
    world.fit(labelled=0)
    features, labels = world.people()
    aadcache.import_features(features, labels=blank("train")(labels), name="blank")
    report = world.fit(cache="blank")
    assert np.array_equal(*guesses)
    assert sum(words_of(report)["guessed"].values()) == TRAINING_ROWS


def test_features_from_before_the_projection_are_projected(world, guesses):
    features, labels = world.people()
    aadcache.import_features(features @ np.linalg.pinv(world.space.projection), labels=labels)
    world.fit(labelled=0)
    assert (guesses[0] == labels["gender"][:TRAINING_ROWS]).mean() > 0.95


def test_a_guess_is_neither_stored_nor_used_for_validation_or_test_rows(world):
    world.store(blank("train"), named=1)
    report = world.fit(validation=0.2, operating_point="worst-cell")
    rows = predictions_of(report.runs["id"][0]).set_index("file")
    truth = world.people()[1].set_index("file")["gender"][rows.index]
    assert rows["gender"].tolist() == truth.where(rows["split"] == "test", "").tolist()
    assert config_of(report.runs["id"][0])["split"]["train_cells"] == {}


@pytest.mark.parametrize(
    "edit",
    [
        blank("train", "test"),
        blank("test"),
        lambda labels: labels.drop(columns="gender"),
        lambda labels: labels.drop(columns=["gender", "split"]),
    ],
)
def test_without_true_labels_no_gap_is_measured_and_the_gate_fails(world, run, edit):
    world.store(edit)
    report = world.fit(method=["linear", "auto"], validation=0.1)
    assert "no gap can be measured" in text_of(report)
    assert report.runs["equalized_odds_gap"].isna().all()
    for requirement in ("accuracy>=10", "worst_cell>=10"):
        said = run(f'report --require "{requirement}" --against linear', status=3).output
        assert "cannot measure a gap" in " ".join(said.split())
    run("report --output report.html")
    run("runs")
    run(f"slices {report.runs['id'][0]}")
    assert "never scored on guesses" in run(f"probe {report.runs['id'][0]}", status=1).output


def test_a_run_without_labels_is_tested_on_a_cache_that_has_them(world):
    world.store(lambda labels: labels.drop(columns="gender"))
    run_id = world.fit().runs["id"][0]
    features, labels = world.people()
    tested = slice(TRAINING_ROWS, None)
    aadcache.import_features(features[tested], labels=labels[tested], name="labelled")
    report = aadcache.evaluate(run_id, cache="labelled")
    assert "across gender" in text_of(report)
    assert "guessed from words" in text_of(report)


def test_given_labels_win_and_their_agreement_is_recorded(world, guesses):
    def with_200_labels(labels):
        labels.loc[200 : TRAINING_ROWS - 1, "gender"] = ""
        labels.loc[:19, "gender"] = "male"  # against the words, in half of these rows
        return labels

    world.store(with_200_labels, named=5)
    report = world.fit()
    given = with_200_labels(world.people()[1])["gender"][:200]
    assert guesses[0][:200].tolist() == given.tolist()
    women_called_male = int((world.people()[1]["gender"][:20] == "female").sum())
    men, women = int((given == "male").sum()), int((given == "female").sum())
    assert words_of(report)["agreement"] == {
        "male": {"labelled": men, "agreed": men - women_called_male},
        "female": {"labelled": women, "agreed": women},
    }
    assert f"{women} of {women} for female" in text_of(report)


def test_beside_labels_poor_words_cost_nothing(world):
    world.store(named=0.15, unnamed=1.5)
    alone = worst_cell(world.fit_without_words(labelled=1000))
    assert worst_cell(world.fit(labelled=1000)) > alone - 1
    assert worst_cell(world.fit(labelled=0)) < alone - 5


def test_a_few_labels_do_not_override_good_words(world, guesses):
    world.store(blond=4)
    world.fit(labelled=0)
    world.fit(labelled=100)  # about five of these go against the skew
    assert (guesses[0] != guesses[1]).sum() <= 5


def test_refining_mends_guesses_that_the_words_get_wrong(world, guesses):
    world.store(named=0.8, unnamed=3)
    world.fit(labelled=0)
    features, labels = world.people(named=0.8, unnamed=3)
    is_male = (labels["gender"] == "male")[:TRAINING_ROWS]
    by_words_alone = features[:TRAINING_ROWS] @ world.axes[0] > 0
    assert ((guesses[0] == "male") == is_male).mean() > (by_words_alone == is_male).mean() + 0.02


def test_the_guesses_do_not_drift_towards_the_class(world, guesses, monkeypatch):
    world.store(named=1.2, blond=3)
    labels = world.people()[1][:TRAINING_ROWS]
    is_rare = (labels["gender"] == "male") == (labels["blond"] == "yes")
    world.fit(labelled=0)

    once = guessing._refined

    def five_times(scores, components):
        for _ in range(5):
            scores = once(scores, components)
        return scores

    monkeypatch.setattr(guessing, "_refined", five_times)
    world.fit(labelled=0, force=True)
    ours, control = ((one == labels["gender"])[is_rare].mean() for one in guesses)
    assert control < 0.6 < ours


def test_the_words_are_in_the_id_the_model_card_and_the_printed_command(world, run):
    world.store()
    line = f"fit --target blond --attr gender --method auto --labelled 0 --text-model {world.model}"
    run(f"{line} {FLAGS}")
    (first,) = aadcache.report().runs["id"]
    assert not imports_torch(*shlex.split(f"{line} {FLAGS.replace('male=', 'MALE=')}"))

    page = run("report --format markdown").stdout
    assert 'male from "a man"' in page.rpartition("Reported on")[2]
    printed = re.findall(r"aadcache (fit --cache.*)", page)[-1]
    run(printed)
    assert aadcache.report().runs["id"].tolist() == [first]

    world.fit(labelled=0, describe=WORDS | {"male": "a man too"})
    world.fit(labelled=0, text_model=tiny_clip(Path("copy")))
    assert len(set(aadcache.report().summary["model"])) == 3


def test_a_pipeline_takes_the_words(world, run):
    world.store()
    Path("p.toml").write_text(
        f'[[fit]]\ntarget = "blond"\nattr = "gender"\nmethod = "auto"\nlabelled = 0\n'
        f'describe = {{male = "a man", female = "a woman"}}\ntext_model = "{world.model}"\n'
    )
    run("run p.toml")
    assert aadcache.report().runs["id"].tolist() == world.fit(labelled=0).runs["id"].tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"describe": {"male": "a man", "female": "a man"}}, "leave the group male empty"),
        ({"describe": {"male": "a woman", "female": "a man"}}, "no better than chance"),
        ({"describe": WORDS | {"child": "a child"}}, "names child, but"),
        ({"attr": "site", "describe": {"a": "x", "b": "y"}}, "No words describe site = c"),
        ({"describe": "male=a man"}, "at least two"),
        ({"describe": ["male=a man", "Male=a boy"]}, "twice"),
        ({"describe": ["a man", "a woman"]}, "GROUP=WORDS"),
        ({"attr": "sex"}, "Write --attr gender"),
        ({"attr": ["gender", "site"]}, "one attribute"),
        ({"attr": "none"}, "one attribute"),
        ({"text_model": None}, "name it with --text-model"),
        ({"describe": None}, "no effect without --describe"),
    ],
)
def test_words_that_cannot_serve_are_refused(world, options, cause):
    world.store(lambda labels: labels.assign(site=["a", "b", "c"] * (ROWS // 3)))
    with pytest.raises(aadcache.AadcacheError, match=cause):
        world.fit(**options)
    assert not list(Path("data").glob("runs/*"))


def test_labelled_validation_rows_select_by_cell_though_no_test_row_has_a_label(world):
    world.store(blank("test"))
    report = world.fit(method="jtt", set="mistakes=0.5,1")
    assert "worst cell on validation rows" in text_of(report)
    assert "For want of labels" not in text_of(report)


def test_no_operating_point_rests_on_guessed_groups(world):
    world.store()
    with pytest.raises(aadcache.AadcacheError, match="a gap needs held-out training rows"):
        world.fit(labelled=0, operating_point="gap=20")
    (id_,) = world.fit(labelled=0, operating_point="worst-cell").runs["id"]
    assert "worst class" in config_of(id_)["decisions"][0]["rule"]
    assert "put at" not in config_of(id_)["choice"]
    assert set(load_file(f"data/runs/{id_}/scores.safetensors")["0.held_out.groups"]) == {-1}


def test_poor_words_are_refused_beside_labels_too_few_to_correct_them(world):
    def label_only_usual_rows(labels):
        is_usual = (labels["gender"] == "male") != (labels["blond"] == "yes")
        is_hidden = (labels["split"] == "train") & ~(is_usual & (labels.index < 100))
        return labels.assign(gender=labels["gender"].mask(is_hidden, ""))

    world.store(label_only_usual_rows, named=0.5)
    with pytest.raises(aadcache.AadcacheError, match="too few to correct them"):
        world.fit()


def test_words_that_are_unrelated_to_the_labels_are_refused(world):
    world.store(named=0)
    with pytest.raises(aadcache.AadcacheError, match="no better than chance"):
        world.fit(labelled=200)


@pytest.mark.parametrize(("width", "cause"), [(WIDTH, "do not lie where"), (20, "20 wide")])
def test_another_models_features_are_refused(world, width, cause):
    features = 1 + np.random.default_rng(0).standard_normal((ROWS, width))
    aadcache.import_features(features, labels=world.people()[1])
    with pytest.raises(aadcache.AadcacheError, match=f"does not fit the features: .*{cause}"):
        world.fit(labelled=0)


def test_only_a_fit_without_attribute_labels_suggests_words(world, run):
    world.store()
    line = "fit --target blond --method linear"
    assert "--describe" not in run(f"{line} --attr gender").output
    assert "--describe" in run(f"{line} --attr gender --labelled 0").output
    assert "--describe" in run(f"{line} --attr none").output
