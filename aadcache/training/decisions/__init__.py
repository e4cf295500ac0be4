"""From a model's logits to calibrated probabilities, and to a class at an operating point."""
