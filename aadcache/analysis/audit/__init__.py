"""The steps that turn a table of predictions into a comparison. `from_table` runs them."""
