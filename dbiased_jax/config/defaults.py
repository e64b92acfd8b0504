"""The defaults for a user's own data: the paper's config, with two layers of changes.

`fields.py` describes every field. A field at None follows the data, by the rules in `training/planning.py`.
"""

from ml_collections import ConfigDict

from dbiased_jax.config.values import Changes, change, paper_config

SMALL_NETWORK: Changes = {
    "data.needs_pixels": False,
    "data.flip": False,
    "model.hidden": 32,
    "model.embedding_width": 64,
    "model.word_vectors": "",
    "model.text_names": None,
    "model.pair_width": 128,
    "model.union_hidden": 128,
    "model.union_groups": 1,
    "model.feed_forward": 128,
    "model.heads": 2,
    "model.object_layers": 1,
    "model.edge_layers": 1,
    "model.dropout": 0.1,
    "model.role_gain": 1.0,
    "model.refine_pairs": True,
    "model.frequency_bias": False,  # On small sets this table leaks the training labels.
    "loss.weighting": "isf",
    "loss.beta": None,
    "optimizer.warmup_steps": None,
    "optimizer.schedule": "cosine",
    "train.batch_size": 16,
    "train.steps": None,
    "train.validate_every": None,
    "train.keep": "best",
}
"""Fits the paper's method to a set of some thousand images and a CPU."""

RECIPE: Changes = {
    "data.every_relation": True,
    "data.background_share": 0.25,
    "model.encoder": None,
    "model.pair_dropout": 0.1,
    "model.layout_noise": 0.15,
    "optimizer.name": "muon",
    "optimizer.learning_rate": 0.008,
    "optimizer.weight_decay": None,
    "optimizer.sam_radius": None,
    "train.least_steps": None,
    "evaluate.join": True,
    "evaluate.auto_balance": True,
    "evaluate.balance_per_image": True,
}
"""What we add to the method. The variant `classic` takes all of it back, so a new default belongs here."""


def defaults() -> ConfigDict:
    return change(paper_config(), {**SMALL_NETWORK, **RECIPE})
