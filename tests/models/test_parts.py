"""Each hand-written piece of the models against a slow, obvious version."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.batching.packing import Shape
from dbiased_jax.core import boxes
from dbiased_jax.models import recurrence
from dbiased_jax.models.encoders.tree import grow_tree
from dbiased_jax.models.head import FrequencyTable
from dbiased_jax.models.labelling import late_nms
from dbiased_jax.models.layers import RunningMean
from dbiased_jax.models.lstm import LabelDecoder
from dbiased_jax.models.union import pool_unions, summed_maps
from tests.builders import batch_of, sample_of

ROOM = 32
seeds = st.integers(0, 10**6)
counts = st.lists(st.integers(0, 8), min_size=1, max_size=4)
compiled_tree, compiled_nms = jax.jit(grow_tree), jax.jit(late_nms)


def rows_of(sizes):
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def slow_tree(scores):
    """Children lists of the spanning tree, and its root."""
    root = int(scores.sum(axis=1).argmax())
    children = {root: []}
    while outside := [node for node in range(len(scores)) if node not in children]:
        source, node = max(((i, j) for i in children for j in outside), key=lambda edge: scores[edge])
        children[source].append(node)
        children[node] = []
    return root, children


@given(seeds, counts)
def test_the_tree_is_prims_binarised(seed, sizes):
    random = np.random.default_rng(seed)
    scores = random.random((ROOM, ROOM), np.float32)
    tree = jax.device_get(compiled_tree(scores, batch_of([sample_of(n, random) for n in sizes])))
    for rows in filter(len, rows_of(sizes)):
        root, children = slow_tree(scores[np.ix_(rows, rows)])
        expected = np.full((len(rows), 2), ROOM)
        for node, family in children.items():
            for older, child in zip([node, *family], family, strict=False):
                expected[older, int(older != node)] = rows[child]
        assert tree.order[rows[0]] == rows[root]
        np.testing.assert_array_equal(tree.children[rows], expected)


@given(seeds, counts, st.sampled_from([1, 2, 1000]))
def test_a_tree_spans_its_image_even_when_scores_tie(seed, sizes, levels):
    random = np.random.default_rng(seed)
    scores = random.integers(0, levels, (ROOM, ROOM)).astype(np.float32)
    tree = jax.device_get(compiled_tree(scores, batch_of([sample_of(n, random) for n in sizes])))
    for rows in filter(len, rows_of(sizes)):
        order = tree.order[rows].tolist()
        assert sorted(order) == rows.tolist()
        assert tree.parents[order[0]] == ROOM == tree.children[order[0], 1]
        for position, node in enumerate(order[1:], start=1):
            assert tree.parents[node] in order[:position]
            assert node in tree.children[tree.parents[node]]
        assert (tree.children[rows] < ROOM).sum() == len(rows) - 1
    assert (tree.parents[sum(sizes) :] == ROOM).all()


@pytest.mark.parametrize(
    ("direction", "highway"), [("upward", True), ("downward", True), ("downward", False)]
)
def test_the_written_out_gradient_equals_autodiff_of_a_plain_loop(direction, highway):
    random, width, sizes = np.random.default_rng(0), 3, [4, 0, 1, 3]
    batch = batch_of([sample_of(n, random) for n in sizes])
    traversal = jax.device_get(
        getattr(grow_tree(jnp.asarray(random.random((ROOM, ROOM))), batch), direction)(batch)
    )
    sources = traversal.sources.shape[1]
    gates = (3 + sources + highway) * width
    inputs, kernel = (
        random.normal(size=(ROOM, gates + highway * width)),
        random.normal(size=(sources * width, gates)),
    )
    keep, probe = random.integers(0, 2, (4, width)) * 2.0, random.normal(size=(ROOM, width))

    def plain(inputs, kernel):
        hidden, memory = ([jnp.zeros(width)] * (ROOM + 1) for _ in range(2))
        for node in traversal.order[: sum(sizes)]:
            read = traversal.sources[node]
            mixed = (inputs[node, :gates] + jnp.concat([hidden[row] for row in read]) @ kernel).reshape(
                -1, width
            )
            opened = jax.nn.sigmoid(mixed)
            memory[node] = opened[0] * jnp.tanh(mixed[1]) + sum(
                opened[3 + k] * memory[row] for k, row in enumerate(read)
            )
            state = opened[2] * jnp.tanh(memory[node])
            if highway:
                state = opened[-1] * state + (1 - opened[-1]) * inputs[node, gates:]
            hidden[node] = state * keep[int(batch.objects.image[node])]
        return (jnp.stack(hidden[:ROOM]) * probe).sum()

    def ours(inputs, kernel):
        return (recurrence.recur(inputs, kernel, keep, traversal) * probe).sum()

    found, expected = (jax.value_and_grad(f, (0, 1))(inputs, kernel) for f in (jax.jit(ours), plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_the_decoders_training_pass_repeats_its_free_run_and_obeys_nudges():
    random = np.random.default_rng(0)
    batch = batch_of([sample_of(n, random) for n in (5, 3)])
    traversal, inputs = recurrence.chain(jnp.arange(ROOM), batch), random.normal(size=(ROOM, 4))
    decoder = LabelDecoder(classes=5, width=6, embedding_width=3, dropout=0.0, orthogonal=False)
    variables = decoder.init(jax.random.key(0), inputs, traversal, False)
    apply = jax.jit(decoder.apply, static_argnums=3)
    free, trained = (apply(variables, inputs, traversal, train) for train in (False, True))
    np.testing.assert_allclose(trained[0], free[0], atol=1e-6)

    forced = np.array([0, 4, 0, 1, 2, 0, 3, 0] + [0] * (ROOM - 8))
    logits, labels = apply(variables, inputs, traversal, True, nudges=1e9 * np.eye(5)[forced])
    np.testing.assert_array_equal(labels[:8], np.where(forced, forced, logits[:, 1:].argmax(axis=1) + 1)[:8])


@given(seeds, counts)
def test_late_nms_equals_a_plain_loop(seed, sizes):
    random, classes = np.random.default_rng(seed), 4
    # Two places for all boxes, so that most of them overlap.
    samples = [sample_of(n, random) for n in sizes]
    samples = [
        s._replace(boxes=s.boxes / 20 + [[0, 0, 30, 30]] + 50 * random.integers(0, 2, (len(s.boxes), 1)))
        for s in samples
    ]
    batch, logits = batch_of(samples), 2 * random.normal(size=(ROOM, classes)).astype(np.float32)
    found, corners = np.asarray(compiled_nms(logits, batch)), np.asarray(batch.objects.boxes)
    probabilities = np.asarray(jax.nn.softmax(logits))
    for rows in rows_of(sizes):
        options, labels = {(row, label) for row in rows for label in range(1, classes)}, {}
        while options:
            row, label = max(options, key=lambda option: probabilities[option])
            labels[row] = label
            options = {
                (r, c)
                for r, c in options
                if r != row and (c != label or boxes.iou(corners[r], corners[row]) < 0.5)
            }
        assert found[rows].tolist() == [labels.get(row, probabilities[row, 1:].argmax() + 1) for row in rows]


def test_union_pooling_equals_pixel_averages_whatever_the_padding():
    random, samples = np.random.default_rng(0), []
    for cells in [(4, 5, 3), (2, 10, 3)]:
        corners = np.array([[0, 0, 39, 59], [30, 20, 69, 79], [50, 42, 99, 99]], np.float32)
        samples.append(sample_of(3, random, feature_map=random.normal(size=cells))._replace(boxes=corners))
    batch = batch_of(samples, Shape(3, 8, 16, 6, 12), Inputs("predcls", {"feature_map": (3,)}))
    found = iter(pool_unions(summed_maps(batch.images.feature_maps), batch, batch.pairs))
    for sample in samples:
        rows, columns, _ = sample.feature_map.shape
        pixels = sample.feature_map.repeat(100 // rows, axis=0).repeat(100 // columns, axis=1)
        for pair in sample.pairs:
            x1, y1, x2, y2 = boxes.union(*sample.boxes[pair]).astype(int)
            crop = pixels[y1 : y2 + 1, x1 : x2 + 1]
            expected = crop.reshape(2, len(crop) // 2, 2, -1, 3).mean(axis=(1, 3))
            np.testing.assert_allclose(next(found), expected.ravel(), atol=1e-5)


def test_a_running_mean_is_right_from_its_first_update():
    average, variables = RunningMean(momentum=0.9995), {}
    for _ in range(3):
        value, variables = average.apply(variables, 1, jnp.array([7.0]), mutable="averages")
        assert value == pytest.approx(7)
    assert average.apply(variables, 1, jnp.array([0.0]), False, mutable="averages")[0] == pytest.approx(7)


def test_class_pairs_without_a_row_share_the_last():
    table = FrequencyTable(4, np.array([5, 14]), np.array([[1.0, 2], [3, 4], [0, -7]]))
    rows = table.rows(subjects=jnp.array([1, 3, 0, 2, 3]), objects=jnp.array([1, 2, 0, 1, 3]))
    assert rows.tolist() == [0, 1, 2, 2, 2]
    assert table.summed_over_predicates()[[1, 3, 2], [1, 2, 2]].tolist() == [3, 7, -7]
