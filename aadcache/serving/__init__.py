"""Using a run on new data. A run's folder is enough: nothing here opens a cache."""
