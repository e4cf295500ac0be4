"""Pure functions of predictions: group metrics, intervals, verdicts. All figures are in percent."""
