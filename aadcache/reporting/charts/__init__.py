"""The pictures of a report. Each chart is a function that draws on a `Canvas`."""
