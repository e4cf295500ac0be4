"""Testing stored models on a cache other than the one that they were trained on."""
