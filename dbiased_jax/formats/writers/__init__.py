"""The forms in which graphs are written. Each module beside `base` holds one."""
