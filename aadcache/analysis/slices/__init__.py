"""Where a model fails: among combinations of labels, and in regions of feature space."""
