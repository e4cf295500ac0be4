"""The blocks of a report, and a renderer for each format."""
