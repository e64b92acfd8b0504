"""A run as a compact folder, with an artifact that runs without this package."""
