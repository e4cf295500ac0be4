"""Which rows `audit` scores, how it reads their classes, and which flags it refuses."""

import numpy as np
import pandas as pd
import pytest

import aadcache
from aadcache import AadcacheError

ROWS = np.arange(240)
HELD_OUT = ROWS >= 160


@pytest.fixture
def table():
    """A model that is right in all training rows, and in 75% of the held-out ones."""
    truth = ROWS % 2
    predicted = np.where(HELD_OUT & (ROWS // 4 % 4 == 0), 1 - truth, truth)
    return pd.DataFrame(
        {
            "file": [f"{row}.jpg" for row in ROWS],
            "skin": np.where(ROWS // 2 % 2, "dark", "light"),
            "age": 20 + ROWS % 50,
            "truth": truth,
            "prediction": predicted,
            "score": 0.2 + 0.6 * predicted,
        }
    )


def audit(table, **options):
    return aadcache.audit(table, **{"attr": "skin", **options})


def accuracy(table, **options):
    return audit(table, **options).summary["accuracy"][0]


def text(table, **options):
    return " ".join(audit(table, **options).render().split())


@pytest.mark.parametrize(
    ("name", "training", "held_out"),
    [
        ("Split", "TRAINING", "Testing"),
        ("split", "", "test"),
        ("split", "val", "test"),
        ("partition", 0, 2),
        ("subset", "train", "valid"),
    ],
)
def test_a_split_is_found_under_other_names_and_words(table, name, training, held_out):
    table[name] = np.where(HELD_OUT, held_out, training)
    assert accuracy(table) == 75


@pytest.mark.parametrize(
    ("name", "training", "held_out"),
    [
        ("split", 0, 1),
        ("is_train", True, False),
        ("Usage", "Training", "PrivateTest"),
        ("is_valid", False, True),
        ("is_val", 0, 1),
        ("train", True, False),
        ("test", "no", "yes"),
        ("holdout", False, True),
        ("inTestSet", 0, 1),
    ],
)
def test_an_unclear_split_is_refused_until_keep_settles_it(table, name, training, held_out):
    table[name] = np.where(HELD_OUT, held_out, training)
    with pytest.raises(AadcacheError, match=f"--keep {name}="):
        audit(table)
    assert accuracy(table, keep={name: held_out}) == 75


def test_other_columns_are_not_taken_for_a_split(table):
    table = table.assign(split="", fold=ROWS % 3, travel=np.where(HELD_OUT, "bus", "train"))
    assert audit(table).groups["rows"].sum() == 240


def test_training_rows_are_scored_only_when_asked_for(table):
    with pytest.raises(AadcacheError, match="no test rows.*--keep split=Train"):
        audit(table.assign(split="Train"))
    table["split"] = np.where(HELD_OUT, 2, 0)
    assert accuracy(table, keep="split=test") == accuracy(table, keep="split=2") == 75
    assert accuracy(table, keep="split=train") == 100
    assert "160 of 240 in all rows" in text(table, keep="split=train,test")


def test_a_row_that_one_model_lacks_is_left_out_for_all(table):
    table["other"] = table["truth"].where(ROWS >= 40)
    options = {"prediction": ["prediction", "other"]}
    assert audit(table, **options).groups["rows"].tolist() == [100] * 4
    assert "20 of 120 in skin = dark, 20 of 120 in skin = light" in text(table, **options)


def test_a_group_without_any_prediction_is_still_shown(table):
    table.loc[:3, ["skin", "prediction"]] = ["olive", np.nan]
    assert audit(table).groups.set_index("group")["rows"]["olive"] == 0
    assert "4 of 4 in skin = olive" in text(table)


def test_none_is_a_class_where_both_sides_use_it_and_is_otherwise_asked_about(table):
    eyewear = np.array(["None", "glasses", "shades"])[ROWS % 3]
    both = table.assign(truth=eyewear, prediction=np.where(ROWS == 1, "None", eyewear))
    assert audit(both).groups["rows"].sum() == 240
    assert accuracy(both, keep="truth=glasses,shades") == pytest.approx(100 * 159 / 160)
    other = np.where(eyewear == "None", "glasses", eyewear)
    assert audit(table.assign(truth=other, prediction=eyewear)).groups["rows"].sum() == 160
    never_predicted = table.assign(truth=eyewear, prediction=other)
    with pytest.raises(AadcacheError, match="has None, which no model predicts"):
        audit(never_predicted)
    assert audit(never_predicted, recode="truth:None=").groups["rows"].sum() == 160
    assert accuracy(never_predicted, recode="truth:None=None") == pytest.approx(200 / 3)


def test_an_abstention_is_an_error_unless_mapped_to_nothing(table):
    table["prediction"] = np.where(ROWS < 24, "no face", table["truth"].astype(str))
    assert accuracy(table) == 90
    assert accuracy(table, map="no face=") == 100
    table["score"] = 0.2 + 0.6 * table["truth"]
    assert audit(table, prediction="prediction", score="score").groups["auc"].min() > 90


def test_map_takes_values_with_an_equals_sign_in_any_columns_case(table):
    table["truth"] = np.where(table["truth"], "high", "low")
    table["prediction"] = np.where(table["truth"] == "high", ">50K", "<=50K")
    table["other"] = table["prediction"].str.lower()
    report = audit(table, prediction=["prediction", "other"], map=[">50K=high", "<=50K=low"])
    assert report.summary["accuracy"].tolist() == [100, 100]


def test_codes_that_are_off_by_one_are_refused(table):
    table = table.assign(truth=ROWS % 5, prediction=ROWS % 5 + 1)
    with pytest.raises(AadcacheError, match="--map 1=0 --map 2=1 --map 3=2 --map 4=3 --map 5=4"):
        audit(table)


def test_predictions_are_cut_with_the_truth_or_mapped_to_its_bands(table):
    options = {"truth": "age", "cut": "age=45"}
    assert accuracy(table.assign(prediction=table["age"] + 0.5), **options) == 100
    table["prediction"] = 1 * (table["age"] >= 45)
    with pytest.raises(AadcacheError, match="which band each value means"):
        audit(table, **options)
    assert accuracy(table, map=["0=<45", "1=>=45"], **options) == 100


def test_scores_that_point_the_wrong_way_are_refused(table):
    table["score"] = 1 - table["score"]
    for options in ({"score": "score"}, {"score": "score", "prediction": "prediction"}):
        with pytest.raises(AadcacheError, match="give --positive 0"):
            audit(table, **options)
    assert accuracy(table, score="score", positive=False) == pytest.approx(100 * 11 / 12)
    assert accuracy(table, score="score", map=["0=0", "1=1"]) == pytest.approx(100 / 12)


def test_infinite_scores_rank_beyond_all_others(table):
    table["score"] = np.where(table["truth"], np.inf, np.where(HELD_OUT, -np.inf, -1))
    report = audit(table, score="score", threshold=0)
    assert report.groups[["accuracy", "auc"]].to_numpy().tolist() == [[100, 100]] * 2


def test_stacked_copies_of_each_file_do_not_narrow_the_intervals(table):
    stacked = pd.concat([table] * 3)
    lows = [audit(rows).summary["accuracy_low"][0] for rows in (table, stacked)]
    assert lows[1] == pytest.approx(lows[0], abs=0.5)
    assert "Most files have several rows" in text(stacked)


def test_a_subject_in_the_index_ties_its_rows_together(table):
    assert "intervals by subject" in text(table.assign(subject=ROWS // 4).set_index("subject"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.3}, "--threshold has no effect"),
        ({"score": "score", "threshold": float("nan")}, "finite"),
        ({"operating_point": "fpr=0.1"}, "every model must be a --score"),
        ({"score": "score", "operating_point": "gap=2"}, "takes fpr=0.01 or recall"),
        ({"score": "score", "operating_point": "fpr=0.001"}, "nearest point is fpr=0.0083"),
        ({"against": "prediction"}, "needs a second model"),
        ({"against": "other"}, "Unknown model 'other'"),
        ({"recode": "age:20=21"}, "no effect on 'age'"),
        ({"score": "score", "positive": 2}, "Unknown class for --positive '2'"),
        ({"cut": "age=30"}, "--cut has no effect on 'age'"),
        ({"score": "score", "cut": "score=0.3"}, "use --threshold"),
        ({"map": "7=1"}, "never predicted"),
        ({"map": "0=zero"}, "no class of the truth"),
        ({"map": "0"}, "PREDICTED=CLASS"),
        ({"map": ["0=0", "0=1"]}, "two names"),
        ({"score": "score", "map": "0=1"}, "--positive"),
        ({"subject": "blank"}, "names no subjects"),
        ({"subject": "who"}, "'unknown' is the subject of 160 rows"),
        ({"subject": ["blank", "who", "file"]}, "takes one column"),
        ({"subject": "skin"}, "one subject"),
        ({"attr": "file"}, "one subject"),
        ({"by": "file"}, "one subject"),
        ({"attr": "blank"}, "is empty"),
        ({"by": "blank"}, "is empty"),
        ({"by": "skin"}, "both --attr and --by"),
        ({"prediction": "truth"}, "both the truth"),
        ({"truth": "file"}, "If it is the truth, rename it"),
        ({"prediction": "blank"}, "No rows are left"),
        ({"keep": "age=90.."}, "No row has"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(table, options, message):
    table = table.assign(blank="", who=np.where(HELD_OUT, table["file"], "unknown"))
    with pytest.raises(AadcacheError, match=message):
        audit(table, **options)


def test_a_truth_called_subject_is_refused(table):
    with pytest.raises(AadcacheError, match="If it is the truth, rename it"):
        audit(table.rename(columns={"truth": "subject"}), truth="subject")
