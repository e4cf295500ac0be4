"""Loaded before the tests import anything, since thread pools read this only at start-up."""

import os

# On the tests' small arrays, several pools of spinning threads only slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
