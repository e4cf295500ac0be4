"""Domino's slices for `slices.py`. It runs under a Python of its own, since Domino's pins are old.

Domino 0.1.5 needs Python 3.9, scikit-learn 0.24.2, NumPy below 1.24, pip below 24.1 and
meerkat-ml 0.2.5. Give that Python to `slices.py --domino`.

The arguments are an .npz file of inputs, the weight of the labels and predictions, and the output.
"""

import sys

import numpy as np
from domino import DominoSlicer

inputs, weight, output = np.load(sys.argv[1]), float(sys.argv[2]), sys.argv[3]


def half(name):
    return {key: inputs[f"{name}_{key}"] for key in ("embeddings", "targets", "pred_probs")}


np.random.seed(0)  # noqa: NPY002 - Domino's PCA takes no seed
slicer = DominoSlicer(
    y_log_likelihood_weight=weight, y_hat_log_likelihood_weight=weight, random_state=0
)
slicer.fit(**half("searched"))
np.save(output, slicer.predict_proba(**half("confirming")))
