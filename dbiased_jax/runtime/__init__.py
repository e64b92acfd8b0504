"""The hosts of a job, progress bars, and what the command line sets in its process."""
