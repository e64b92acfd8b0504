"""The variants that the paper's configs for VG150 and Open Images share."""

from dbiased_jax.config.values import Changes

PAPER_VARIANTS: dict[str, Changes] = {
    "transformer": {"model.dropout": 0.1},
    "sg": {
        "model.dropout": 0.1,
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
