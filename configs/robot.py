"""The spatial-relationship robot photos with the classic recipe, in any of the three tasks."""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.variants import vary


def get_config() -> ConfigDict:
    config = vary(defaults(), "classic")
    config.data.path = "data/robot"
    config.data.flip = True
    config.data.flip_swaps = (("to the left of", "to the right of"),)
    config.optimizer.learning_rate = 0.002
    config.train.batch_size = 8
    config.train.steps = 900
    return config
