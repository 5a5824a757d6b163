"""What every other part needs, and that knows nothing of environments."""
