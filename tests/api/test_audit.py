import numpy as np
import pandas as pd
import pytest
from helpers import imports_torch, people, runs_of
from sklearn.metrics import roc_auc_score

import aadcache
from aadcache import AadcacheError


@pytest.fixture
def table():
    features, labels = people(2000)
    good, biased = features[:, :3].mean(1) - 0.8, features[:, 2:6].mean(1) - 1.2
    return labels.assign(
        biased=np.where(biased > 0, "Male", "Female"),
        good=np.where(good > 0, "male", "female"),
        score=1 / (1 + np.exp(-good)),
        coded=1 * (good > 0),
    )


def test_two_models_compare_in_pairs_without_torch(table, run):
    table.to_csv("t.csv", index=False)
    flags = "t.csv --truth gender --attr ethnicity --prediction biased --prediction good"
    records = runs_of(run(f"audit {flags} --format json"))
    assert records[1]["accuracy"] == pytest.approx(100 * (table["good"] == table["gender"]).mean())
    verdicts = aadcache.audit(
        "t.csv", truth="gender", attr="ethnicity", prediction=["biased", "good"]
    ).verdicts
    assert verdicts["verdict"].tolist()[:2] == ["better", "better"]
    assert not imports_torch("audit", *flags.split())


def test_scores_equal_their_predictions(table):
    options = {"truth": "gender", "attr": "ethnicity"}
    said = aadcache.audit(table, prediction="good", **options)
    for scores, positive in ((table["score"], "male"), (1 - table["score"], "female")):
        scored = aadcache.audit(
            table.assign(score=scores), score="score", positive=positive, **options
        )
        assert scored.runs["groups"][0] == said.runs["groups"][0]
        asian = table[table["ethnicity"] == "Asian"]
        assert scored.groups["auc"][0] == pytest.approx(
            100 * roc_auc_score(asian["gender"], asian["score"])
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prediction": "coded"}, "same words"),
        ({"prediction": "score"}, "same words"),
        ({"score": "score"}, "--positive"),
        ({"score": "age", "positive": "male"}, "--threshold"),
        ({"prediction": "good", "attr": "age"}, "--cut"),
        ({"prediction": "good", "keep": "ethnicity=White"}, "one group"),
    ],
)
def test_what_would_mislead_is_refused(table, options, message):
    with pytest.raises(AadcacheError, match=message):
        aadcache.audit(table, **{"truth": "gender", "attr": "ethnicity", **options})


def test_repeated_subjects_widen_the_intervals(table):
    def width(**options):
        many = pd.concat([table.assign(who=table["file"]).drop(columns="file")[:300]] * 5)
        summary = aadcache.audit(
            many, truth="gender", attr="ethnicity", prediction="good", **options
        ).summary
        return (summary["accuracy_high"] - summary["accuracy_low"])[0]

    assert width(subject="who") / width() == pytest.approx(5**0.5, rel=0.15)


def test_auditing_a_runs_predictions_equals_its_report(cache):
    ours = aadcache.fit(epochs=1, validation=0.2)
    audited = aadcache.audit(f"data/runs/{ours.runs['id'][0]}/predictions.csv", attr="ethnicity")
    columns = ["accuracy", "accuracy_low", "dob", "worst_cell"]
    assert audited.summary[columns].iloc[0].tolist() == pytest.approx(
        ours.summary[columns].iloc[0].tolist()
    )
