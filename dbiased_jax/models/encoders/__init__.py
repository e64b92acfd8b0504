"""Networks that give each object the context of its image."""
