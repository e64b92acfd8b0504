"""The default recipe on VRD PredCls, with flips and all training images: `dbiased train --config vrd_best`.

It takes about a minute and a half on a CPU. docs/results.md has its figures, and how it was chosen.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.path = "data/vrd"
    config.data.train_on_validation = True
    config.data.flip = True
    config.data.flip_swaps = (("on the left of", "on the right of"),)
    config.evaluate.balance = 0.5  # No images are held out to choose one. Cross-validation agrees with this.
    config.train.epochs = 16.0
    config.train.keep = "latest"
    return config
