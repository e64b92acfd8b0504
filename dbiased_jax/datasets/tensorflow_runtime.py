"""Starts TensorFlow for input work only: late, quietly, offline, and blind to accelerators."""

import functools
import os
import sys
from types import ModuleType


@functools.cache
def tensorflow() -> ModuleType:
    os.environ.setdefault("NO_GCE_CHECK", "true")
    # JAX sets this to 1. At that level tf.data warns of "starvation" whenever a step is being compiled.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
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
