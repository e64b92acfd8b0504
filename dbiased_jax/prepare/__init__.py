"""Fills a prepared set with annotations and features, resumably and in shards."""
