"""A user's own method: a scikit-learn-style estimator, or a PyTorch module with a loss."""
