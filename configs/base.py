"""The defaults, for any prepared set: `dbiased train --data DIR`.

`dbiased_jax/config/fields.py` lists the fields. To start a config of your own, copy this file.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults


def get_config() -> ConfigDict:
    return defaults()
