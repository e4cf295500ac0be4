"""The revision of what all methods share. It is part of a task, and so of a run's id.

1. The first release.
2. Every subject has the same chance of being held out, however many images it has. A target such
   as `NA` is missing, and no longer a class.
3. Probabilities are calibrated.
"""

LATEST = 3
