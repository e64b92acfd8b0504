"""Stanford VRD in PredCls, from labels and boxes alone."""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.path = "data/vrd"
    return config
