"""Configs: their fields, and how they are found, varied and checked."""
