"""The prepared set: its records, index and statistics, and sources of features."""
