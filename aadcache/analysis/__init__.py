"""What the results say: which runs pool, which setting is chosen, baselines and findings."""
