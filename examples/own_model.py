"""The dual-biased head and loss on a Flax model of your own: `python examples/own_model.py`.

The method needs only a feature for each pair of objects, and a label for it. Class 0 is "no relation".
The data here is generated, so the figures show how the two classifiers differ and nothing more.
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from dbiased_jax import DualBiasedHead, DualLogits, class_weights, dual_biased_loss, tail_mask

SHARES = {"no relation": 0.7, "on": 0.2, "near": 0.08, "riding": 0.015, "feeding": 0.005}
FEATURES, STEPS, BATCH = 16, 300, 256


class YourModel(nn.Module):
    @nn.compact
    def __call__(self, pair_features: Float[Array, "pairs features"]) -> DualLogits:
        hidden = nn.relu(nn.Dense(32)(pair_features))
        return DualBiasedHead(classes=len(SHARES))(hidden)  # In place of your last Dense layer.


def generate(pairs: int, seed: int) -> tuple[Float[np.ndarray, "pairs features"], Int[np.ndarray, " pairs"]]:
    random = np.random.default_rng(seed)
    labels = random.choice(len(SHARES), pairs, p=list(SHARES.values()))
    return 1.5 * np.eye(FEATURES)[labels] + random.normal(size=(pairs, FEATURES)), labels


def main() -> None:
    features, labels = generate(STEPS * BATCH, seed=0)
    counts = np.bincount(labels)
    weights, is_tail = class_weights(counts, "isf"), tail_mask(counts, threshold=2000)

    model, optimizer = YourModel(), optax.adam(0.01)
    variables = jax.jit(model.init)(jax.random.key(0), features[:1])
    state = optimizer.init(variables)

    @jax.jit
    def step(variables: Any, state: Any, features: Array, labels: Array) -> tuple[Any, Any]:
        def loss(variables: Any) -> Array:
            logits: Any = model.apply(variables, features)
            return dual_biased_loss(logits, labels, class_weights=weights, is_tail=is_tail).total

        updates, state = optimizer.update(jax.grad(loss)(variables), state)
        return optax.apply_updates(variables, updates), state

    for batch in zip(np.split(features, STEPS), np.split(labels, STEPS), strict=True):
        variables, state = step(variables, state, *batch)

    # Predict with `reweighted`. The unweighted classifier only teaches it, and is shown for comparison.
    features, labels = generate(20_000, seed=1)
    logits: Any = jax.jit(model.apply)(variables, features)
    for name, values in logits._asdict().items():
        is_right = np.asarray(values)[:, 1:].argmax(axis=1) + 1 == labels
        recalls = [is_right[labels == predicate].mean() for predicate in range(1, len(SHARES))]
        print(f"{name}: recall {is_right[labels > 0].mean():.3f}, mean recall {np.mean(recalls):.3f}")


if __name__ == "__main__":
    main()
