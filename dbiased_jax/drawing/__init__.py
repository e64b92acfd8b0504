"""Pictures of a graph beside its photo."""
