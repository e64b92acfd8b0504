"""CogTree's SG has no reference outputs, so it is checked against its definition, one image at a time."""

import jax
import numpy as np
import pytest

from dbiased_jax.batching.model_inputs import Inputs
from tests.builders import batch_of, model_of, sample_of

CLASSES, PREDICATES, WIDTH, HEADS, UNION = 6, 4, 12, 3, 5


def linear(layer, values):
    return values @ layer["kernel"] + layer.get("bias", 0)


def softmax(values):
    return np.exp(values) / np.exp(values).sum(axis=-1, keepdims=True)


def norm(layer, values):
    return (values - values.mean()) / np.sqrt(values.var() + 1e-5) * layer["scale"] + layer["bias"]


def block(layer, query, memory):
    heads = []
    for columns in np.split(np.arange(WIDTH), HEADS):
        scores = linear(layer["key"], memory)[:, columns] @ linear(layer["query"], query)[columns]
        heads.append(softmax(scores / np.sqrt(WIDTH / HEADS)) @ linear(layer["value"], memory)[:, columns])
    forward = layer["feed_forward"]
    attended = norm(forward["input_norm"], query + linear(layer["mix"], np.concatenate(heads)))
    expanded = np.maximum(linear(forward["expand"], attended), 0)
    return norm(forward["output_norm"], attended + linear(forward["contract"], expanded))


def slow_sg(params, sample, task):
    encoder, pairs = params["encoder"], params["pair_network"]
    x1, y1, x2, y2 = sample.boxes.T.astype(float) / 100
    width, height = x2 - x1 + 0.01, y2 - y1 + 0.01
    geometry = np.stack(
        [width, height, x1 + width / 2, y1 + height / 2, x1, y1, x2, y2, width * height], axis=1
    )
    positions = np.maximum(linear(encoder["position"]["input"], geometry), 0)
    positions = np.maximum(linear(encoder["position"]["output"], positions), 0)
    beliefs = np.eye(CLASSES)[sample.labels] if task == "predcls" else softmax(sample.logits)
    inputs = np.hstack([sample.features, beliefs @ params["input_embedding"]["table"], positions])
    states = linear(encoder["object_stack"]["input"], inputs)
    for index in range(3):
        states = np.stack(
            [block(encoder["object_stack"][f"block_{index}"], state, states) for state in states]
        )
    labels = (
        sample.labels if task == "predcls" else linear(encoder["classifier"], states)[:, 1:].argmax(1) + 1
    )
    described = np.hstack([params["label_embedding"]["table"][labels], positions])
    as_subject, as_object = np.split(linear(params["roles"]["split"], states), 2, axis=1)

    def joined(ends, middle, subject, between, object_):
        kernel = np.vstack([ends["subject"]["kernel"], middle["kernel"], ends["object"]["kernel"]])
        return np.concatenate([subject, between, object_]) @ kernel + ends["subject"]["bias"]

    logits = []
    for (i, j), union in zip(sample.pairs, sample.pair_features, strict=True):
        query = joined(pairs["query_ends"], pairs["query_union"], described[i], union, described[j])
        for index in range(2):
            query = block(pairs[f"blocks_{index}"], query, states)
        feature = joined(pairs["output_ends"], pairs["output_query"], as_subject[i], query, as_object[j])
        frequency = params["frequency_bias"]["reweighted_bias"][labels[i] * CLASSES + labels[j]]
        logits.append(linear(params["head_0"]["reweighted"], feature) + frequency)
    return logits


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_a_padded_batch_equals_the_definition(task):
    random = np.random.default_rng(0)
    samples = [
        sample_of(
            count,
            random,
            features=random.normal(size=(count, 7)),
            logits=random.normal(size=(count, CLASSES)) if task == "sgcls" else None,
            pair_features=random.normal(size=(count * (count - 1), UNION)),
        )._replace(labels=random.integers(1, CLASSES, count))
        for count in (3, 1, 5)
    ]
    inputs = Inputs(task, {"box_features": (7,), "box_logits": (CLASSES,), "pair_features": (UNION,)})
    sizes = {"hidden": WIDTH, "embedding_width": 4, "pair_width": UNION, "feed_forward": 9}
    model = model_of(f"sg,{task}", CLASSES, PREDICATES, heads=HEADS, object_layers=3, **sizes)
    batch = batch_of(samples, inputs=inputs)
    shapes = jax.eval_shape(model.init, jax.random.key(0), batch)["params"]
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape) / len(leaf) ** 0.3, shapes)

    _, relations = jax.jit(model.apply)({"params": params}, batch)
    expected = [row for sample in samples for row in slow_sg(params, sample, task)]
    np.testing.assert_allclose(relations.logits.reweighted[: len(expected)], expected, atol=1e-4)
