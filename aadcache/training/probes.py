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

from aadcache.protocol.sampling import cell_weights
from aadcache.store.cache import Cache
from aadcache.store.probe_record import ProbeAucs, ProbeRecord, ProbeResult
from aadcache.store.runs import Run
from aadcache.training.logistic import folds
from aadcache.training.lookup import load_model
from aadcache.training.method import Method
from aadcache.training.plan import experiment_of
from aadcache.workers import prefetch

_MOST_ROWS = 3000
_MOST_PLOTTED = 500


def probe_runs(
    cache: Cache, runs: Sequence[Run], own_methods: Sequence[Method], cores: int
) -> Iterator[ProbeRecord]:
    """The results of each run, in order. The runs share one task.

    The probes are cross-validated within the test rows. On the training rows an erasure is exact
    by construction, so a probe fitted there would learn nothing and flatter it.
    """
    task = runs[0].task
    experiment = experiment_of(cache, task)
    rows = experiment.side("test").head(_MOST_ROWS)  # the rows are in a random order already
    features = cache.features(task.layer, rows.index.to_numpy())
    classes, units = rows[task.targets[0]].cat.codes.to_numpy(int), experiment.units[rows.index]
    plotted = rows.head(_MOST_PLOTTED)

    def examine(run: Run | None) -> ProbeResult | None:
        z = features
        if run is not None:
            model = load_model(run, own_methods)
            if not model.model.transforms_features:
                return None
            z = model.representation(features)
        z = StandardScaler().fit_transform(z)
        auc = {
            a: readability(z, rows[a].cat.codes.to_numpy(int), classes, units) for a in task.attrs
        }
        return ProbeResult(auc=auc, tsne=_tsne(z[: len(plotted)]))

    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        results = prefetch(examine, [None, *runs], cores)
        before = next(results)
        assert before is not None
        labels = {name: plotted[name].tolist() for name in (task.targets[0], *task.attrs)}
        for after in results:
            yield ProbeRecord(rows=len(rows), before=before, after=after or before, labels=labels)


def readability(
    z: np.ndarray, groups: np.ndarray, classes: np.ndarray, units: np.ndarray
) -> ProbeAucs:
    """Each probe's AUC, one group against the rest, averaged over groups and folds.

    Groups count evenly within each class, or else the target alone would give the group away.
    """
    weights = cell_weights(classes, groups, "groups")
    probes = {
        "linear": LogisticRegression(C=0.1, max_iter=200),
        "mlp": MLPClassifier(
            (64,), max_iter=40, batch_size=min(128, len(z) // 3 or 1), random_state=0
        ),
    }
    scores: dict[str, list[float]] = {name: [] for name in probes}
    for fitted, held_out in folds(classes, groups, units, 3):
        if min(len(np.unique(groups[fitted])), len(np.unique(groups[held_out]))) < 2:
            continue
        for name, probe in probes.items():
            probe.fit(z[fitted], groups[fitted], sample_weight=weights[fitted])
            for group, score in zip(
                probe.classes_, probe.predict_proba(z[held_out]).T, strict=True
            ):
                if (member := groups[held_out] == group).any():
                    scores[name].append(
                        roc_auc_score(member, score, sample_weight=weights[held_out])
                    )
    means = {name: float(np.mean(values)) if values else None for name, values in scores.items()}
    return ProbeAucs(**means)


def _tsne(z: np.ndarray) -> list[list[float]] | None:
    if min(z.shape) < 2 or len(z) < 10 or not z.any():
        return None
    z = PCA(min(50, *z.shape), random_state=0).fit_transform(z)
    tsne = TSNE(perplexity=min(30, len(z) / 4), max_iter=500, random_state=0)
    return tsne.fit_transform(z).astype(float).round(2).tolist()
