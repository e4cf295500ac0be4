"""From predictions to reports: figures are worked out once, laid out once, then rendered."""
