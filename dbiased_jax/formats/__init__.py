"""Annotation files in, validated scene graphs out. Nothing here imports JAX or TensorFlow."""
