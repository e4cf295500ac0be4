"""Each step of drawing a split, on rows made for it."""

from dataclasses import replace

import numpy as np
from helpers import people

from aadcache.protocol import split
from aadcache.protocol.experiment import prepare
from aadcache.protocol.settings import Protocol, Task
from aadcache.tables import read_table

TASK = Task(
    layer="embedding",
    targets=("gender",),
    attrs=("ethnicity",),
    protocol="all",
    keep={},
    cuts={},
    split_seed=0,
    validation=0.0,
    standardize=True,
)
GIVEN = ["train"] * 140 + ["val"] * 20 + ["test"] * 40


def table(**columns):
    return read_table(people(200)[1].assign(**columns))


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
    labels = table(subject=np.arange(200) // 2)
    labels.loc[::2, "ethnicity"] = ""
    experiment = prepare(labels, TASK, Protocol())
    test = experiment.side("test")
    assert not set(test["subject"]) & set(experiment.side("train")["subject"])
    assert experiment.left_out == {"held out with no ethnicity": len(test)}


def test_of_copies_on_two_sides_the_held_out_one_is_kept():
    labels = table(split=GIVEN, sha256=np.arange(200) % 199)
    labels.loc[[0, 199], ["gender", "ethnicity"]] = ["male", "White"]
    experiment = prepare(labels, TASK, Protocol())
    assert set(experiment.rows.index) & {0, 199} == {199}
    assert experiment.overlap == {"images": 1}


def test_no_validation_rows_are_drawn_if_the_data_has_its_own():
    rows = prepare(table(split=GIVEN), replace(TASK, validation=0.3), Protocol()).rows
    assert rows["split"].sort_index().tolist() == GIVEN
