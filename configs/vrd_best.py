"""The default recipe on VRD PredCls, with flips and all training images: `dbiased train --config vrd_best`.

It takes under a minute on two CPU cores. docs/results.md has its figures, and how it was chosen.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.path = "data/vrd"
    config.data.train_on_validation = True
    config.data.flip = True
    config.data.flip_swaps = (("on the left of", "on the right of"),)
    config.evaluate.balance = 0.4  # No images are held out to choose one, so this is from cross-validation.
    config.train.keep = "latest"
    return config
