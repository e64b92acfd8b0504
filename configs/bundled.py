"""The relation model that the package holds. docs/model-card.md has the whole recipe."""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.path = "data/vrd-photos"
    config.data.other_paths = ("data/vrd", "data/gqa200", "data/vg", "data/hico", "data/vcoco")
    config.data.boxes_only = True
    config.data.background_share = 0.1
    config.data.flip = True
    config.data.flip_swaps = (("on the left of", "on the right of"),)
    config.model.text_names = True
    config.model.count_boxes = False  # A detector lists many more boxes than an annotator does.
    config.model.hidden = 128
    config.model.embedding_width = 128
    config.model.pair_width = 256
    config.evaluate.balance_per_image = False
    config.train.batch_size = 64
    config.train.epochs = 10.0
    config.train.keep = "latest"
    return config
