"""Made-up patients at three sites. At one of them, the features say nothing about the illness."""

import numpy as np
import pandas as pd

import aadcache

FAILING = "East"
TASK = {"target": "ill", "attr": "site", "method": "linear"}


def patients(rows=1800, seed=0, *, is_fair=False):
    """Features and labels. Each patient has two rows, and every other patient is for testing."""
    rng = np.random.default_rng(seed)
    patient = np.arange(rows) // 2
    site = np.array(["North", "South", FAILING])[patient % 3]
    ill = (rng.random(rows // 2) < 0.5)[patient]
    features = rng.standard_normal((rows, 6)).astype(np.float32)
    features[:, :2] += 3 * ((ill - 0.5) * (is_fair | (site != FAILING)))[:, None]
    labels = {
        "file": [f"visit_{seed}_{row}.jpg" for row in range(rows)],
        "subject": [f"p{seed}_{number}" for number in patient],
        "split": np.where(patient // 3 % 2, "test", "train"),
        "site": site,
        "ill": np.where(ill, "yes", "no"),
    }
    return features, pd.DataFrame(labels).astype(object)


def fitted(features, labels, name="table", data=None, **options):
    """The id of a run on these rows."""
    aadcache.import_features(features, labels=labels, name=name, replace=True, data=data)
    return aadcache.fit(cache=name, data=data, **{**TASK, **options}).runs["id"][0]
