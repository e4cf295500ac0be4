"""From labels to an experiment: groups, cuts, splits, sampling and the settings of a run."""
