"""Training a network by gradient descent: a stack of runs at once, or one ordinary module."""
