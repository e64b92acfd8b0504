"""A first run that needs no data or network: `dbiased train --config quickstart`.

It generates its scenes, so its scores show that the code runs and nothing more.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.variants import vary


def get_config() -> ConfigDict:
    config = vary(defaults(), "classic")
    config.data.generated_images = 1500
    config.data.boxes_only = True  # So that the run predicts from any graph lines.
    config.loss.tail_threshold = 150.0
    config.model.hidden = 32
    config.model.embedding_width = 16
    config.model.pair_width = 64
    config.model.union_hidden = 64
    config.model.map_width = 4
    config.model.feed_forward = 64
    config.optimizer.learning_rate = 0.01
    config.train.batch_size = 8
    config.train.steps = 600
    config.train.validate_every = 200
    return config
