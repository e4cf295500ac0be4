"""How often `aadcache.slices` reports a slice where there is none to find."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import aadcache

ROWS = 6000
WIDTH = 48


def noise(
    rng: np.random.Generator, subjects: np.ndarray, positive_share: float = 0.5
) -> tuple[np.ndarray, pd.DataFrame]:
    """Two overlapping classes. A subject's rows have the same labels and similar features."""
    count = subjects.max() + 1
    positive = (rng.random(count) < positive_share)[subjects]
    features = rng.normal(size=(count, WIDTH))[subjects] + rng.normal(0, 0.5, (ROWS, WIDTH))
    features[:, :4] += positive[:, None]
    labels = pd.DataFrame({"file": np.arange(ROWS), "subject": subjects, "gender": positive})
    for column in range(4):
        labels[f"word{column}"] = rng.choice(list("abcde"), count)[subjects]
        labels[f"number{column}"] = rng.normal(size=count)[subjects]
    return features.astype(np.float32), labels


def prolific_subjects(rng: np.random.Generator) -> np.ndarray:
    """Twenty subjects hold 70% of the rows."""
    is_prolific = rng.random(ROWS) < 0.7
    return np.where(is_prolific, rng.integers(0, 20, ROWS), rng.integers(20, 1000, ROWS))


def scenarios(seed: int, real: np.ndarray | None) -> dict[str, tuple[np.ndarray, pd.DataFrame]]:
    rng = np.random.default_rng(seed)
    made = {
        "a row for each subject": noise(rng, np.arange(ROWS)),
        "a class of 15%": noise(rng, np.arange(ROWS), positive_share=0.15),
        "20 subjects with 70% of the rows": noise(rng, prolific_subjects(rng)),
    }
    if real is not None:
        made["real features, random classes"] = (real[:ROWS], noise(rng, np.arange(ROWS))[1])
    return made


def has_slices(features: np.ndarray, labels: pd.DataFrame, method: str) -> bool:
    with tempfile.TemporaryDirectory() as data:
        aadcache.import_features(features, labels=labels, data=data)
        run_id = aadcache.fit(attr="none", method=method, jobs=1, data=data).runs["id"][0]
        return not aadcache.slices(run_id, data=data).slices.empty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--method", default="linear")
    parser.add_argument("--features", type=Path, help=f"An .npy file of {ROWS} or more real rows.")
    options = parser.parse_args()
    real = np.load(options.features) if options.features else None

    alarms = []
    for seed in range(options.seeds):
        made = scenarios(seed, real)
        alarms.append({name: has_slices(*made[name], options.method) for name in made})
    print(f"Searches with any slice, of {options.seeds}:")
    print(pd.DataFrame(alarms).sum().to_string())


if __name__ == "__main__":
    main()
