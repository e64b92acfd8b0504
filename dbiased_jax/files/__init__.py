"""Text, JSON, CSV and arrays in files; atomic writes and locks. It knows no scene graph."""
