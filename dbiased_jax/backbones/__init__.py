"""Plain Flax networks from images to maps of features. They know no file."""
