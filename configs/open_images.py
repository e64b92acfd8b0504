"""The paper's settings on Open Images V6, in SGDet: `dbiased train --config open_images`.

docs/paper.md gives the variants for each row of Table II. None has been trained to the end here.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.paper import PAPER_VARIANTS
from dbiased_jax.config.values import paper_config
from dbiased_jax.config.variants import vary

# The paper counts 12 tail predicates. These are the 12 rarest by published counts.
TAIL = "catch cut eat handshake highfive holding_hands hug read ski snowboard talk_on_phone throw"


def get_config(variants: str = "") -> ConfigDict:
    config = paper_config()
    config.task = "sgdet"
    config.data.path = "data/open-images"
    config.data.resample_drop = 0.85
    config.loss.tail = tuple(TAIL.split())
    return vary(config, variants, PAPER_VARIANTS)
