"""Starts TensorFlow for input work only: late, and blind to accelerators."""

import functools
import sys
from types import ModuleType


@functools.cache
def tensorflow() -> ModuleType:
    # A program that already uses TensorFlow has made its own choice of devices.
    is_ours = "tensorflow" not in sys.modules
    import tensorflow as tf

    if is_ours:
        tf.config.set_visible_devices([], "GPU")
    return tf


@functools.cache
def tensorflow_datasets() -> ModuleType:
    tensorflow()
    import tensorflow_datasets as tfds

    return tfds
