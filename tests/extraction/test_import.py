from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import features_of, people
from safetensors.numpy import save_file

import aadcache
from aadcache import AadcacheError

FEATURES, LABELS = people(40)
WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(FEATURES, float)),
    "a.npz": lambda path: np.savez(path, x=FEATURES, y=np.arange(40)),
    "a.pt": lambda path: torch.save(torch.tensor(FEATURES, requires_grad=True), path),
    "b.pt": lambda path: torch.save({"x": torch.tensor(FEATURES)[..., None, None]}, path),
    "a.safetensors": lambda path: save_file({"x": FEATURES}, path),
    "a.parquet": lambda path: pd.DataFrame(FEATURES).add_prefix("f").to_parquet(path),
    "b.parquet": lambda path: LABELS.assign(x=list(FEATURES)).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_features(name):
    WRITERS[name](name)
    assert np.array_equal(features_of(aadcache.import_features(name, labels=LABELS)), FEATURES)


def test_what_is_ambiguous_needs_a_key():
    np.savez("a.npz", x=FEATURES, z=FEATURES[:, :3])
    pd.DataFrame(FEATURES).add_prefix("z").assign(age=LABELS["age"]).to_parquet("a.parquet")
    for name, width in (("a.npz", 3), ("a.parquet", 16)):
        with pytest.raises(AadcacheError, match="--key"):
            aadcache.import_features(name, labels=LABELS)
        assert aadcache.import_features(name, labels=LABELS, key="z", replace=True).layers == {
            "embedding": width
        }


def test_bad_features_are_refused_and_the_old_cache_stays():
    before = aadcache.import_features(FEATURES, labels=LABELS).digest
    broken = FEATURES.astype(float)
    broken[3, 1], broken[17, 0], broken[20, 0] = np.nan, np.inf, 1e300
    np.save("objects.npy", np.array([{}] * 40))
    for features, cause in [
        (FEATURES[:39], "39 rows of features but 40 rows of labels"),
        (broken, "rows: 3, 17, 20"),
        (FEATURES[:, 0], "shape"),
        ("objects.npy", "never loaded"),
        (FEATURES + 1, "other features"),
    ]:
        with pytest.raises(AadcacheError, match=cause):
            aadcache.import_features(features, labels=LABELS)
    assert aadcache.info(verify=True).digest == before


SHUFFLED = LABELS.sample(frac=1, random_state=0).reset_index(drop=True)
FRAME = pd.DataFrame(FEATURES).add_prefix("f")
FILES = LABELS["file"]
NAMED = {
    "column.parquet": lambda path: FRAME.assign(file=FILES).to_parquet(path),
    "lists.parquet": lambda path: pd.DataFrame({"x": [*FEATURES], "File": FILES}).to_parquet(path),
    "index.parquet": lambda path: FRAME.set_index(FILES).to_parquet(path),
    "unnamed.parquet": lambda path: FRAME.set_axis(FILES.tolist()).to_parquet(path),
    "folders.parquet": lambda path: FRAME.assign(file="C:\\img\\" + FILES).to_parquet(path),
    "stems.parquet": lambda path: FRAME.assign(file=FILES.str[:-4]).to_parquet(path),
    "sounds.parquet": lambda path: FRAME.assign(file=FILES + ".npy").to_parquet(path),
    "resaved.parquet": lambda path: FRAME.assign(file=FILES.str[:-3] + "PNG").to_parquet(path),
    "names.pt": lambda path: torch.save({"x": torch.tensor(FEATURES), "file": [*FILES]}, path),
}


@pytest.mark.parametrize("name", NAMED)
def test_features_that_name_their_rows_are_joined_to_the_labels(name):
    NAMED[name](name)
    in_order = aadcache.import_features(FEATURES, labels=LABELS)
    assert aadcache.import_features(name, labels=SHUFFLED).digest == in_order.digest


def test_the_names_may_be_in_another_column_or_only_with_the_features():
    expected = aadcache.import_features(FEATURES, labels=LABELS).labels
    renamed = SHUFFLED.rename(columns={"file": "image"})
    for features, labels, options in [
        (FRAME.assign(image=FILES), renamed, {"path_column": "image"}),
        (FRAME.assign(file=FILES), renamed, {"path_column": "image"}),
        (FRAME.assign(file=FILES), LABELS.rename(columns={"file": "image"}), {}),
        (FRAME.assign(file=FILES), LABELS.drop(columns="file"), {}),
    ]:
        imported = aadcache.import_features(features, labels=labels, **options)
        assert imported.labels[list(expected)].equals(expected)


def test_names_under_another_heading_are_refused_unless_they_are_in_order():
    np.savez("a.npz", x=FEATURES, paths=("photos/" + FILES).to_numpy(str))
    for features in ("a.npz", FRAME.assign(id=FILES), FRAME.set_index(FILES.rename("image"))):
        assert len(aadcache.import_features(features, labels=LABELS).labels) == 40
        with pytest.raises(AadcacheError, match="labels' `file`, but not row for row"):
            aadcache.import_features(features, labels=SHUFFLED)
    joined = aadcache.import_features("a.npz", labels=SHUFFLED, path_column="paths")
    assert joined.labels["gender"].tolist() == LABELS["gender"].tolist()
    with pytest.raises(AadcacheError, match="Unknown .*'path'"):
        aadcache.import_features("a.npz", labels=SHUFFLED, path_column="path")


def lists_with(changes):
    return pd.DataFrame({"x": [changes.get(row, values) for row, values in enumerate(FEATURES)]})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (FEATURES[7, :3], "`x` are shorter in rows 7 "),
        (FEATURES[7] * np.nan, "NaN or infinity in 1 of their rows: 7 "),
        (np.full(16, -999), "Not counting the null rows.* rows: 6 "),
    ],
)
def test_a_bad_list_of_features_is_named_beside_a_null_one(row, message):
    with pytest.raises(AadcacheError, match=message):
        aadcache.import_features(lists_with({2: None, 7: row}), labels=LABELS)


@pytest.mark.parametrize("null", [None, np.nan])
def test_null_features_are_skipped_and_counted_by_group(null):
    features = lists_with({0: null, 7: null}).assign(file=LABELS["file"])
    cache = aadcache.import_features(features, labels=SHUFFLED)
    assert np.array_equal(features_of(cache), np.delete(FEATURES, [0, 7], axis=0))
    assert cache.labels["gender"].tolist() == LABELS["gender"].drop([0, 7]).tolist()
    assert cache.skipped["file"].tolist() == ["0.jpg", "7.jpg"]
    assert cache.groups.query("column == 'gender'")["skipped"].sum() == 2


def test_many_null_features_fail_import_and_the_gate_and_predict_names_them(run):
    features, labels = people(400)
    lists = [None if row % 10 == 3 else values for row, values in enumerate(features)]
    pd.DataFrame({"x": lists}).to_parquet("f.parquet")
    labels.to_csv("labels.csv", index=False)
    assert "360 rows, 40 skipped" in run("import f.parquet --labels labels.csv", 1).stdout
    run_id = aadcache.fit(attr="ethnicity", epochs=1).runs["id"][0]
    assert "40 skipped images" in run(f"report {run_id} --require 'accuracy>=10'", 3).output
    with pytest.raises(AadcacheError, match="null in 40 of their rows: 3, 13"):
        aadcache.predict(run_id, "f.parquet")


def test_names_that_do_not_pair_up_are_refused():
    twice = FILES.replace("1.jpg", "0.jpg")
    for files, labels, cause in [
        (FILES.replace("3.jpg", "x.jpg"), SHUFFLED, "features: x.jpg. Only in the labels: 3.jpg"),
        (FILES, LABELS[1:], "Only in the features: 0.jpg"),
        (twice, LABELS.assign(file=twice)[::-1], "Repeated in the features: 0.jpg"),
        ("train/" + FILES, LABELS.assign(file="val/" + FILES), "do not pair up"),
    ]:
        with pytest.raises(AadcacheError, match=cause):
            aadcache.import_features(FRAME.assign(file=files), labels=labels)
    two_faces = aadcache.import_features(FRAME.assign(file=twice), labels=LABELS.assign(file=twice))
    assert two_faces.labels["gender"].tolist() == LABELS["gender"].tolist()


def test_a_dataframe_may_have_any_column_names():
    expected = aadcache.import_features(FEATURES, labels=LABELS).digest
    for names in ([*"abcdefghijklmnop"], [*range(8), *range(8)]):
        frame = pd.DataFrame(FEATURES, columns=names)
        assert aadcache.import_features(frame, labels=LABELS).digest == expected


def test_a_key_is_refused_where_it_picks_nothing():
    for name in ("a.npy", "a.pt"):
        WRITERS[name](name)
        with pytest.raises(AadcacheError, match="nothing for --key"):
            aadcache.import_features(name, labels=LABELS, key="x")


IDS = np.arange(40) + 1000
SUBJECTS = np.arange(40) // 4


def test_rows_are_joined_on_id_and_no_other_column():
    labels = LABELS.drop(columns="file").assign(id=IDS, photo=IDS)[::-1]
    FRAME.assign(ID=IDS).to_parquet("a.parquet")
    np.savez("a.npz", x=FEATURES, id=IDS)
    np.savez("column.npz", x=FEATURES, id=np.reshape(IDS, (-1, 1)))
    files = [("a.parquet", "f"), ("a.npz", None), ("column.npz", "x")]
    for features, key in [*files, (FRAME.assign(id=IDS), None)]:
        imported = aadcache.import_features(features, labels=labels, key=key)
        assert imported.labels["gender"].tolist() == LABELS["gender"].tolist()
        assert imported.layers == {"embedding": 16}
    with pytest.raises(AadcacheError, match="do not pair up"):
        aadcache.import_features(FRAME.assign(id=IDS + 1), labels=labels)
    with pytest.raises(AadcacheError, match="disagree on `photo`.*`file` or `id`"):
        aadcache.import_features(FRAME.assign(photo=IDS), labels=labels, key="f")
    padded = labels.assign(id=[f"00{number}" for number in labels["id"]])
    joined = aadcache.import_features(FRAME.assign(id=IDS), labels=padded)
    assert joined.labels["gender"].tolist() == LABELS["gender"].tolist()


UNNAMED = LABELS.drop(columns="file")
ROW = np.arange(40)


@pytest.mark.parametrize(
    ("in_features", "in_labels"),
    [
        ({"ids": IDS}, {"id": IDS}),
        ({"id": IDS.astype(str)}, {"photo": IDS}),
        ({"id": ROW}, {"file": FILES}),
        ({"ids": IDS.astype(float)}, {"photo": IDS}),
        ({"ids": [f"{row}.5" for row in ROW]}, {"photo": [f"{row}.5" for row in ROW]}),
        ({"paths": list(map(Path, FILES))}, {"file": FILES}),
        ({"paths": "/OLD/" + FILES.str.upper()}, {"file": "/new/" + FILES}),
        ({"id": np.zeros(40, int), "paths": FILES}, {"id": 0, "file": FILES}),
        ({"file": ["a.mp4"] * 40, "frame": IDS}, {"file": "a.mp4", "number": IDS}),
    ],
)
def test_rows_that_are_named_in_two_orders_are_never_paired_as_they_stand(in_features, in_labels):
    features, labels = {"x": FEATURES, **in_features}, UNNAMED.assign(**in_labels)
    aadcache.import_features(features, labels=labels)
    with pytest.raises(AadcacheError, match="not row for row"):
        aadcache.import_features(features, labels=labels[::-1])


@pytest.mark.parametrize("ending", ["", ".png"])
def test_one_odd_name_does_not_hide_that_numbered_rows_are_in_two_orders(ending):
    names = [f"{number}{ending}" for number in (999, *ROW[1:])]
    with pytest.raises(AadcacheError, match="not row for row"):
        aadcache.import_features({"x": FEATURES, "paths": names}, labels=SHUFFLED)


def test_numbered_files_that_are_one_row_apart_are_refused():
    names = [f"{number}.png" for number in ROW + 1]
    with pytest.raises(AadcacheError, match="not row for row"):
        aadcache.import_features({"x": FEATURES, "paths": names}, labels=LABELS)


def test_the_two_halves_of_one_shuffled_table_pair_as_they_stand():
    table = FRAME.join(UNNAMED).sample(frac=1, random_state=0).assign(rank=ROW)
    labels = table.drop(columns=FRAME.columns)
    imported = aadcache.import_features(table[FRAME.columns], labels=labels)
    assert imported.labels["gender"].tolist() == labels["gender"].tolist()


def test_an_unnamed_index_of_ids_is_checked_against_the_labels():
    features, labels = FRAME.set_axis(IDS), UNNAMED.assign(id=IDS)
    aadcache.import_features(features, labels=labels)
    with pytest.raises(AadcacheError, match="features' `index` and the labels' `id`"):
        aadcache.import_features(features, labels=labels[::-1])


def test_an_id_that_only_counts_each_tables_rows_does_not_outweigh_their_names():
    with pytest.raises(AadcacheError, match="not row for row"):
        aadcache.import_features(
            {"x": FEATURES, "id": ROW, "paths": FILES}, labels=SHUFFLED.assign(id=ROW)
        )


def test_columns_that_meet_by_chance_or_name_a_partner_refuse_nothing():
    for in_features, in_labels in [
        ({"row": ROW}, {"number": ROW + 1}),
        ({"paths": FILES}, {"first": FILES, "second": SHUFFLED["file"]}),
        ({"first": FILES, "second": SHUFFLED["file"]}, {"file": FILES}),
    ]:
        aadcache.import_features({"x": FEATURES, **in_features}, labels=UNNAMED.assign(**in_labels))


def test_names_are_never_shortened_until_they_are_all_alike():
    frames = pd.Series([f"clip.f{row}" for row in ROW])
    labels = LABELS.assign(file=frames + ".jpg")[::-1]
    joined = aadcache.import_features(FRAME.assign(file=frames), labels=labels)
    assert joined.labels["gender"].tolist() == LABELS["gender"].tolist()
    with pytest.raises(AadcacheError, match="do not pair up"):
        features = FRAME.assign(file=frames + "/face.jpg")
        aadcache.import_features(features, labels=LABELS.assign(file="face.jpg"))


def test_dataframes_with_one_index_in_two_orders_must_say_how_they_pair():
    backwards = UNNAMED[::-1]
    with pytest.raises(AadcacheError, match="same index, but in two orders"):
        aadcache.import_features(FRAME, labels=backwards)
    joined = aadcache.import_features(FRAME.rename_axis("id"), labels=backwards.rename_axis("id"))
    assert joined.labels["gender"].tolist() == LABELS["gender"].tolist()
    aadcache.import_features(FRAME[::-1], labels=backwards, replace=True)


def test_the_features_subject_and_split_reach_the_labels():
    frame = FRAME.assign(subject=SUBJECTS, Split=np.where(SUBJECTS < 7, "Training", "test"))
    frame.to_parquet("a.parquet")
    for features in (frame, frame.set_index("subject"), "a.parquet"):
        imported = aadcache.import_features(features, labels=LABELS)
        assert imported.labels["subject"].tolist() == SUBJECTS.astype(str).tolist()
        assert imported.labels["split"].tolist() == ["train"] * 28 + ["test"] * 12
        assert imported.layers == {"embedding": 16}


def test_a_column_of_both_tables_must_agree():
    frame = FRAME.assign(gender=LABELS["gender"] == "male", weight=np.float32(IDS / 7))
    aadcache.import_features(frame, labels=LABELS.assign(weight=IDS / 7), key="f")
    with pytest.raises(AadcacheError, match="disagree on `gender`"):
        aadcache.import_features(frame, labels=SHUFFLED, key="f")
    with pytest.raises(AadcacheError, match="disagree on `subject`"):
        aadcache.import_features(
            FRAME.assign(subject=SUBJECTS), labels=LABELS.assign(subject=SUBJECTS[::-1])
        )


def test_a_label_among_the_features_is_refused():
    labels = LABELS.assign(person=SUBJECTS)
    for frame in (FRAME, pd.concat([FRAME, FRAME], axis=1)):
        for name in ("age", "person"):
            with pytest.raises(AadcacheError, match=f"features and the labels: {name}"):
                features = frame.assign(**{name: labels[name]})
                aadcache.import_features(features, labels=labels, subject_column="person")


def test_predict_sets_aside_the_identifiers_that_import_did():
    features, labels = people()
    frame = pd.DataFrame(features).add_prefix("f")
    identified = frame.assign(id=np.arange(400), subject=np.arange(400) // 2)
    aadcache.import_features(identified, labels=labels)
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    assert aadcache.predict(id_, identified).equals(aadcache.predict(id_, frame))
