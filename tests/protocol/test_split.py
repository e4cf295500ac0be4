"""Drawing splits: each step on rows made for it, and the chances over many seeds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, people
from hypothesis import given
from hypothesis import strategies as st

from aadcache.datasets import dataset
from aadcache.protocol import split
from aadcache.protocol.experiment import prepare
from aadcache.protocol.settings import DatasetDefaults, Task
from aadcache.tables import read_table

PROTOCOL = dataset("utkface").protocol

ALL = Task(
    layer="embedding",
    targets=("gender",),
    attrs=("ethnicity",),
    protocol="all",
    keep={},
    cuts={"age": (26.0,)},
    split_seed=0,
    validation=0.0,
    standardize=True,
)
PAPER = replace(ALL, protocol="paper", keep={"ethnicity": "Asian,White"})
GIVEN = ["train"] * 140 + ["val"] * 20 + ["test"] * 40


def table(rows=400, **columns):
    return read_table(people(rows)[1].assign(**columns))


def sides(labels, task):
    return prepare(labels, task, PROTOCOL).rows[["file", "split"]].to_numpy().tolist()


@given(st.integers(0, 10**6), st.sampled_from([ALL, PAPER]), st.sampled_from([0, 0.3]))
def test_splits_are_disjoint_balanced_and_free_of_row_order(seed, task, validation):
    rng = np.random.default_rng(seed)
    # Subjects have images of both races, and on both sides of the age cut.
    labels = table(900, subject=rng.integers(0, 400, 900), sha256=rng.integers(0, 9000, 900))
    task = replace(task, split_seed=seed, validation=validation)
    rows = prepare(labels, task, PROTOCOL).rows
    assert rows.groupby("subject")["split"].nunique().max() == 1
    assert labels["sha256"][rows.index].is_unique
    assert set(rows["split"]) == {"train", "test", *["val"] * bool(validation)}
    if task.protocol == "paper":
        sizes = rows.groupby(["split", "gender", "ethnicity", "age"], observed=False).size()
        assert sizes.groupby("split").nunique().max() == 1
    shuffled = labels.sample(frac=1, random_state=seed).reset_index(drop=True)
    assert sides(shuffled, task) == sides(labels, task)


def test_the_seed_moves_the_test_rows_and_validation_does_not():
    def digest(**changes):
        return prepare(table(), replace(PAPER, **changes), PROTOCOL).digest("test")

    assert digest() == digest(validation=0.2) == digest(attrs=("age",)) != digest(split_seed=1)


def test_every_cell_is_split_seventy_thirty():
    rows = prepare(table(), ALL, PROTOCOL).rows
    cells = (rows["split"] == "test").groupby([rows["gender"], rows["ethnicity"]], observed=True)
    assert (cells.sum() - 0.3 * cells.size()).abs().max() <= 0.5


def test_copies_count_once_and_not_at_all_if_they_disagree():
    labels = table(sha256=["same", "same", "odd", "odd", *map(str, range(396))])
    labels.loc[:3, ["gender", "ethnicity"]] = [["male", "White"]] * 3 + [["female", "White"]]
    experiment = prepare(labels, ALL, PROTOCOL)
    assert sorted(set(experiment.rows.index) & {0, 1, 2, 3}) == [0]
    assert experiment.left_out == {
        "copies of one image with different labels": 2,
        "further copies of one image": 1,
    }


def test_a_given_split_is_kept_and_its_overlap_counted():
    given = ["train"] * 300 + ["test"] * 100
    experiment = prepare(table(split=given, subject=np.arange(400) % 397), ALL, PROTOCOL)
    assert experiment.rows["split"].sort_index().tolist() == given
    assert experiment.overlap == {"subjects": 3}


def test_rows_without_the_target_are_left_out_and_without_the_attribute_train():
    labels = table()
    labels.loc[:4, "gender"], labels.loc[10:29, "ethnicity"] = "", ""
    experiment = prepare(labels, ALL, PROTOCOL)
    assert experiment.left_out == {"with no gender": 5}
    assert set(experiment.rows.loc[range(10, 30), "split"]) == {"train"}
    assert experiment.rows["ethnicity"].cat.categories.tolist() == ["Asian", "White"]


@needs_shared
def test_utkface_gives_the_papers_test_set_size():
    rows = prepare(read_table(SHARED / "features/utkface-labels.csv"), PAPER, PROTOCOL).rows
    assert rows["split"].value_counts().to_dict() == {"train": 3720, "test": 1592}


def held_out_subjects(labels, task, side, seeds):
    """How often each subject lands on this side."""
    landed = []
    for seed in range(seeds):
        rows = prepare(labels, replace(task, split_seed=seed), PROTOCOL).rows
        landed.append((rows["split"] == side).groupby(rows["subject"]).any())
    return pd.concat(landed, axis=1).mean(axis=1)


def subjects_with(sizes):
    """A table in which subject number `i` has `sizes[i]` images, all in one cell."""
    subjects = people(len(sizes))[1].assign(subject=np.arange(len(sizes)))
    rows = subjects.loc[subjects.index.repeat(sizes)]
    return read_table(rows.assign(file=np.arange(len(rows))))


@pytest.mark.parametrize(
    ("task", "side", "chance"),
    [(ALL, "test", 0.3), (replace(ALL, validation=0.2), "val", 0.14), (PAPER, "test", 0.3)],
)
def test_a_subjects_chance_of_each_side_does_not_depend_on_its_images(task, side, chance):
    sizes = np.resize([1, 1, 2, 3, 15], 2000)
    chances = held_out_subjects(subjects_with(sizes), task, side, seeds=4)
    own_sizes = sizes[chances.index.astype(int)]
    assert chances[own_sizes == 1].mean() == pytest.approx(chance, abs=0.04)
    assert chances[own_sizes == 15].mean() == pytest.approx(chance, abs=0.04)


def test_a_subject_who_holds_most_images_has_the_same_chance_too():
    chances = held_out_subjects(subjects_with([400] + [1] * 159), ALL, "test", seeds=100)
    assert chances["0"] == pytest.approx(0.3, abs=0.1)


def test_rows_are_linked_through_a_chain_of_images_and_subjects():
    images = np.array(["a", "b", "b", "c", "d", "e"], object)
    subjects = np.array(["ann", "ann", "bo", "bo", "", ""], object)
    assert split.link_units(images, subjects).tolist() == [0, 0, 0, 0, 4, 5]


def test_a_stratum_of_two_units_has_one_on_each_side_and_a_lone_unit_trains():
    rows, strata = np.arange(3), np.array([0, 0, 1])
    for share in (0.01, 0.99):
        assert split.hold_out(rows, strata, rows, share).tolist() == [True, False, False]


def test_a_unit_that_spans_strata_counts_towards_its_rarest():
    units = np.array([0, 1, 2, 3, 3, 4])
    strata = np.array([0, 0, 0, 0, 1, 1])
    held_out = split.hold_out(units, strata, keys=units, share=0.3)
    assert set(units[held_out]) == {0, 3}


def test_a_held_out_subjects_rows_without_the_attribute_neither_train_nor_test():
    labels = table(200, subject=np.arange(200) // 2)
    labels.loc[::2, "ethnicity"] = ""
    experiment = prepare(labels, ALL, PROTOCOL)
    test = experiment.side("test")
    assert not set(test["subject"]) & set(experiment.side("train")["subject"])
    assert experiment.left_out == {"held out with no ethnicity": len(test)}


def test_of_copies_on_two_sides_the_held_out_one_is_kept():
    labels = table(200, split=GIVEN, sha256=np.arange(200) % 199)
    labels.loc[[0, 199], ["gender", "ethnicity"]] = ["male", "White"]
    experiment = prepare(labels, ALL, PROTOCOL)
    assert set(experiment.rows.index) & {0, 199} == {199}
    assert experiment.overlap == {"images": 1}


def test_no_validation_rows_are_drawn_if_the_data_has_its_own():
    rows = prepare(table(200, split=GIVEN), replace(ALL, validation=0.3), PROTOCOL).rows
    assert rows["split"].sort_index().tolist() == GIVEN


def study_rows(**changes):
    labels = people(2000, rare=0.4)[1].astype(str).astype(object)
    return prepare(labels, replace(ALL, cuts={}, validation=0.2, **changes), DatasetDefaults()).rows


def test_skew_follows_the_lean_is_nested_and_leaves_the_test_rows():
    whole, mild, strong = study_rows(), study_rows(skew=0.8), study_rows(skew=0.95)
    for side in ("train", "val"):
        rows = mild[mild["split"] == side]
        shares = pd.crosstab(rows["ethnicity"], rows["gender"], normalize="index")
        assert shares.loc["White", "male"] == pytest.approx(0.8, abs=0.01)
        assert shares.loc["Asian", "female"] == pytest.approx(0.8, abs=0.01)
    assert set(strong["file"]) < set(mild["file"])
    common = "ethnicity == 'White' and gender == 'male'"
    for kept in (common, "split == 'test'"):
        assert strong.query(kept)["file"].tolist() == whole.query(kept)["file"].tolist()


def test_labelled_is_exact_and_nested():
    def labelled(count):
        rows = study_rows(labelled=count)
        return set(rows.query("split != 'test'").dropna()["file"])

    assert [len(labelled(count)) for count in (0, 50, 200)] == [0, 50, 200]
    assert labelled(50) < labelled(200)
