"""Stanford VRD in PredCls, from labels and boxes alone: the paper's method on a small Motifs network."""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.variants import vary


def get_config() -> ConfigDict:
    config = vary(defaults(), "classic")
    config.data.path = "data/vrd"
    config.data.train_on_validation = True  # The settings below were chosen by cross-validation.
    config.data.flip = True
    config.data.flip_swaps = (("on the left of", "on the right of"),)
    config.model.hidden = 32
    config.model.pair_width = 128
    config.train.keep = "latest"
    return config
