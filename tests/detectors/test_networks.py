"""The networks without any file: built from sizes, initialised and differentiated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbiased_jax.backbones.pyramid import Pyramid
from dbiased_jax.backbones.resnet import ResNet, Stage
from dbiased_jax.detectors import box_pooling, detr
from dbiased_jax.detectors.faster_rcnn import FasterRcnnNetwork
from dbiased_jax.detectors.loading import load_detector
from tests.detectors.test_fine_tuned_detr import SAMPLE

pytestmark = pytest.mark.usefixtures("quick_compilation")

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 40, 48, 3), np.uint8)
SIZES, BOXES = np.array([[45, 38]]), np.float32([[2, 3, 30, 20], [10, 0, 44, 37]])
BODY = ResNet(8, (Stage(2, 8, 16, groups=2), Stage(1, 8, 16)), stride_in_1x1=True)


def gradients(network, loss):
    variables = jax.jit(network.init)(jax.random.key(0), PIXELS, SIZES)
    return jax.jit(jax.grad(lambda each: loss(network.bind(each))))(variables)["params"]


def assert_reached(tree):
    leaves = [(path, values) for path, values in jax.tree.leaves_with_path(tree) if values.size]
    assert len(leaves) > 20
    for path, values in leaves:
        assert np.isfinite(values).all() and values.any(), jax.tree_util.keystr(path)


def first_image(outputs):
    return jax.tree.map(lambda values: values[0], outputs)


@pytest.mark.parametrize("part", ["logits", "box features"])
def test_gradients_reach_every_weight_of_detrs_backbone(part):
    def loss(network):
        outputs = first_image(network(PIXELS, SIZES))
        if part == "box features":
            return jnp.sin(detr.box_features(outputs, BODY.strides, SIZES[0], BOXES)).sum()
        assert outputs.logits.shape == (5, 4)
        return jnp.sin(outputs.logits).sum()

    network = detr.DetrNetwork(BODY, 3, 8, 5, 1, 2, 8, 1, 2, 8)
    found = gradients(network, loss)
    assert_reached(found["backbone"])
    if part == "logits":  # Queries that start equal would stay so, and all find the same object.
        assert len(np.unique(found["query_positions"][0], axis=0)) == 5


def test_gradients_reach_every_weight_of_a_faster_rcnn():
    def loss(network):
        levels = first_image(network(PIXELS, SIZES))
        pooled = box_pooling.roi_align(levels, BODY.strides, network.canvas(SIZES[0]), BOXES)
        constant = jax.lax.stop_gradient(levels)  # So the backbone is reached through the boxes alone.
        outputs = network.score_anchors(constant), network.classify(pooled), network.encode(pooled)
        return sum(jnp.sin(values).sum() for values in jax.tree.leaves(outputs))

    network = FasterRcnnNetwork(Pyramid(BODY, 4), 3, 2, 4, box_widths=(8, 8), relation_widths=(8, 6))
    found = gradients(network, loss)
    assert not found["backbone"].pop("output_1")["kernel"].any(), "boxes this small read only the finest map"
    assert_reached(found)


def test_imported_parameters_are_shaped_as_new_ones(rcnn):
    for detector in (rcnn, load_detector(str(SAMPLE))):
        new = jax.eval_shape(detector.network.init, jax.random.key(0), PIXELS, SIZES)["params"]
        assert jax.tree.map(np.shape, new) == jax.tree.map(np.shape, detector.params)
