"""What a method trains on, for the tests of its equations and steps."""

import numpy as np
import pandas as pd

from aadcache.protocol.groups import grouped
from aadcache.training.data import TrainingData


def training_data(features, labels, targets=("gender",), attrs=("ethnicity",), **changes):
    def column(name):
        return pd.Series(grouped(labels[name].astype(str)), name=name)

    return TrainingData(
        **{
            "read": features.__getitem__,
            "width": features.shape[1],
            "target_columns": list(map(column, targets)),
            "attr_columns": list(map(column, attrs)),
            "units": np.arange(len(labels)),
            "blocks": np.arange(len(labels)) // 8,
            "standardize": True,
            **changes,
        }
    )
