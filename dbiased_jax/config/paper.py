"""The paper's networks and training recipe, which its configs for VG150 and Open Images share."""

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.variants import Changes, change, vary

_ATTENTION = {"model.dropout": 0.1, "model.edge_layers": 2}

PAPER_VARIANTS: dict[str, Changes] = {
    "transformer": {**_ATTENTION, "model.heads": 8, "model.feed_forward": 2048, "model.object_layers": 4},
    "sg": {
        **_ATTENTION,
        "model.hidden": 2052,
        "model.heads": 12,
        "model.feed_forward": 2052,
        "model.object_layers": 3,
        "data.max_detections": 36,
    },
    "cogtree": {"loss.beta": 0.999},
    # The paper quotes its baselines' figures from their own papers, which trained them so:
    "tang_recipe": {"train.batch_size": 12, "optimizer.learning_rate": 0.12},
    "cogtree_recipe": {
        "train.batch_size": 12,
        "train.steps": 25_000,
        "optimizer.learning_rate": 0.012,
        "optimizer.warmup_steps": 5000,
        "optimizer.schedule": "constant",
    },
}


def paper_config() -> ConfigDict:
    """Motifs with DBiased-P, in PredCls."""
    return change(
        vary(defaults(), "classic"),
        {
            "data.needs_pixels": True,
            "data.flip": True,
            "model.hidden": 512,
            "model.embedding_width": 200,
            "model.word_vectors": "data/glove.6B.200d.txt",
            "model.pair_width": 4096,
            "model.union_hidden": 256,
            "model.union_groups": 8,
            "model.heads": 8,
            "model.feed_forward": 2048,
            "model.object_layers": 4,
            "model.edge_layers": 2,
            "model.dropout": 0.2,
            "model.role_gain": 10.0,
            "model.refine_pairs": False,
            "model.frequency_bias": True,
            "loss.weighting": "ief",
            "loss.beta": 0.99996,
            "loss.kl_weight": 0.5,
            "optimizer.name": "sgd",
            # The paper says 0.001, which the code it builds on multiplies by the batch size.
            "optimizer.learning_rate": 0.01,
            "optimizer.weight_decay": 1e-4,
            "optimizer.warmup_steps": 500,
            "optimizer.schedule": "plateau",
            "train.batch_size": 10,
            "train.steps": 50_000,
            "train.validate_every": 2000,
            "train.keep": "latest",
        },
    )
