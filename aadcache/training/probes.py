"""How well the attribute can be read, from the features and from what a model's main head reads."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from aadcache.store.cache import Cache
from aadcache.store.records import ProbeAucs, ProbeRecord, ProbeResult
from aadcache.store.runs import Run
from aadcache.training.data import cell_weights
from aadcache.training.decisions.held_out import grouped_folds
from aadcache.training.methods import Method
from aadcache.training.methods.lookup import load_model
from aadcache.training.plan import experiment_of
from aadcache.workers import prefetch

_MAX_ROWS = 3000
_MAX_PLOTTED = 500


def probe_runs(
    cache: Cache, runs: Sequence[Run], own_methods: Sequence[Method], cores: int
) -> Iterator[ProbeRecord]:
    """The results of each run, in order. The runs share one task.

    The probes are cross-validated within the test rows. On the training rows an erasure is exact
    by construction, so a probe fitted there would learn nothing and flatter it.
    """
    task = runs[0].task
    experiment = experiment_of(cache, task)
    rows = experiment.side("test").head(_MAX_ROWS)  # the rows are in a random order already
    features = cache.features(task.layer, rows.index.to_numpy())
    units = experiment.units[rows.index]
    plotted = rows.head(_MAX_PLOTTED)

    def codes(name: str) -> np.ndarray:
        return rows[name].cat.codes.to_numpy(int)

    def probe(run: Run | None) -> ProbeResult | None:
        """Of a run's representation, or with no run of the features. None if they are the same."""
        representation = features
        if run is not None:
            trained = load_model(run, own_methods)
            if not trained.model.transforms_features:
                return None
            representation = trained.representation(features)
        scaled, classes = StandardScaler().fit_transform(representation), codes(task.targets[0])
        aucs = {attr: readability(scaled, codes(attr), classes, units) for attr in task.attrs}
        return ProbeResult(auc=aucs, tsne=_tsne(scaled[:_MAX_PLOTTED]))

    labels = {name: plotted[name].tolist() for name in (task.targets[0], *task.attrs)}
    # The probes stop early on purpose, and a user could not act on a warning of that.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        results = prefetch(probe, [None, *runs], cores)
        before = next(results)
        assert before is not None
        for after in results:
            yield ProbeRecord(rows=len(rows), before=before, after=after or before, labels=labels)


def readability(
    features: np.ndarray, groups: np.ndarray, classes: np.ndarray, units: np.ndarray
) -> ProbeAucs:
    """Each probe's AUC, one group against the rest, averaged over groups and folds.

    Groups count evenly within each class, or else the target alone would reveal the group.
    """
    weights = cell_weights(classes, groups, "groups")
    batch_size = int(np.clip(len(features) // 3, 1, 128))
    probes = {
        "linear": LogisticRegression(C=0.1, max_iter=200),
        "mlp": MLPClassifier((64,), max_iter=40, batch_size=batch_size, random_state=0),
    }
    aucs: dict[str, list[float]] = {name: [] for name in probes}
    for training, held_out in grouped_folds(classes, groups, units, count=3):
        if len(set(groups[training])) < 2 or len(set(groups[held_out])) < 2:
            continue
        for name, probe in probes.items():
            probe.fit(features[training], groups[training], sample_weight=weights[training])
            probabilities = probe.predict_proba(features[held_out])
            for group, scores in zip(probe.classes_, probabilities.T, strict=True):
                in_group = groups[held_out] == group
                if in_group.any():
                    auc = roc_auc_score(in_group, scores, sample_weight=weights[held_out])
                    aucs[name].append(auc)
    return ProbeAucs(**{name: float(np.mean(one)) if one else None for name, one in aucs.items()})


def _tsne(features: np.ndarray) -> list[list[float]] | None:
    """A point in the plane for each row. None if there is too little to draw."""
    rows, width = features.shape
    if rows < 10 or width < 2 or not features.any():
        return None
    components = PCA(min(50, rows, width), random_state=0).fit_transform(features)
    tsne = TSNE(perplexity=min(30, rows / 4), max_iter=500, random_state=0)
    return tsne.fit_transform(components).astype(float).round(2).tolist()
