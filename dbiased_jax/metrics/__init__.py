"""Ranking, matching, recalls and average precision, in NumPy."""
