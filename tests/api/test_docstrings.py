"""Every public function documents each parameter, with an example that runs."""

import doctest
import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import people, photo_folder

import aadcache

PUBLIC = {name: getattr(aadcache, name) for name in aadcache.__all__}
RESULTS = ("Report", "CacheInfo", "AadcacheError")  # users get these, and never build them


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in RESULTS])
def test_each_parameter_is_documented(name):
    text = inspect.getdoc(PUBLIC[name])
    parameters = inspect.signature(PUBLIC[name]).parameters
    assert [one for one in parameters if f"    {one}:" not in text] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name):
    features, labels = people(600)
    aadcache.import_features(features, labels=labels)
    run_id = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    photo_folder(Path("photos"), 12)
    names = {"aadcache": aadcache, "Path": Path, "np": np, "pd": pd, "run_id": run_id}
    names |= {"features": features, "labels": labels, "__name__": "__main__"}

    tests = doctest.DocTestFinder().find(PUBLIC[name], name, globs=names)
    assert any(test.examples for test in tests)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert sum(runner.run(test).failed for test in tests) == 0
