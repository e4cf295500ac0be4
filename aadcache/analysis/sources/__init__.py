"""Where predictions come from: stored runs, a user's table, or stored runs on another cache."""
