import dataclasses
import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.batching.batch_plan import EMPTY, Plan
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.batching.packing import Shape
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import Vocabulary, ordered_pairs
from dbiased_jax.datasets import statistics
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.methods.resampling import Resampling
from tests.builders import graph_of, random_boxes

VOCABULARY = Vocabulary(("a", "b"), ("on", "left of", "right of"))
LEFT, RIGHT, APART = [0, 0, 19, 19], [10, 0, 39, 19], [60, 60, 99, 99]


def sampler_for(example, task="predcls", pairs=1024, foreground=256, mirrored=None, **options):
    inputs = Inputs.choose(task, example.features.row_shapes(), FeatureOrigin(), VOCABULARY, **options)
    return Sampler(inputs, pairs, foreground, mirrored)


def rows(sample):
    return sorted(map(tuple, np.column_stack([sample.pairs, sample.predicates]).tolist()))


def random_example(seed, count, detections):
    random = np.random.default_rng(seed)
    corners = random_boxes(3, random)[random.integers(0, 3, count)]
    relations = np.column_stack(
        [random.integers(0, max(count, 1), (2 * count, 2)), random.integers(1, 4, 2 * count)]
    )
    pool = np.vstack([corners, random_boxes(2, random)])
    features = ImageFeatures(
        pair_features=ordered_pairs(count),
        detection_boxes=pool[random.integers(0, len(pool), detections)],
        detection_logits=random.normal(size=(detections, 3)),
        detection_pair_features=ordered_pairs(detections),
    )
    return Example(graph_of(corners, random.integers(1, 3, count), relations), features)


@given(st.integers(0, 10**6), st.integers(0, 9), st.integers(1, 90), st.integers(1, 12))
def test_annotated_boxes_give_distinct_pairs_within_the_limits(seed, count, limit, foreground):
    example = random_example(seed, count, 0)
    sampler = sampler_for(example, pairs=limit, foreground=foreground)
    sample = sampler.draw(example, np.random.default_rng(seed))
    annotated = {tuple(row) for row in example.graph.relations.tolist() if row[0] != row[1]}
    related = {row[:2] for row in annotated}
    assert len({row[:2] for row in rows(sample)}) == len(sample.pairs)
    assert all(row in annotated if row[2] else row[:2] not in related for row in rows(sample))
    drawn = min(len(related), foreground, limit)
    assert np.count_nonzero(sample.predicates) == drawn
    assert len(sample.pairs) == min(limit, drawn + count * (count - 1) - len(related))
    np.testing.assert_array_equal(sample.pair_features, sample.pairs)


@given(st.integers(0, 10**6), st.integers(0, 9))
def test_every_relation_is_drawn_as_often_as_it_is_annotated(seed, count):
    example = random_example(seed, count, 0)
    sampler = dataclasses.replace(sampler_for(example), every_relation=True)
    drawn = rows(sampler.draw(example, np.random.default_rng(seed)))
    annotated = sorted(tuple(row) for row in example.graph.relations.tolist() if row[0] != row[1])
    assert [row for row in drawn if row[2]] == annotated
    assert {row[:2] for row in drawn} == set(map(tuple, ordered_pairs(count).tolist()))


@pytest.mark.parametrize(("limit", "unrelated"), [(1024, 5), (4, 3)])
def test_a_small_image_keeps_its_share_of_background_on_average(limit, unrelated):
    example = Example(graph_of([LEFT, RIGHT, APART], [1, 1, 2], [[0, 1, 2]]), ImageFeatures())
    sampler = dataclasses.replace(sampler_for(example, pairs=limit), background_share=0.25)
    random = np.random.default_rng(0)
    drawn = Counter(predicate for _ in range(1000) for predicate in sampler.draw(example, random).predicates)
    assert drawn == {2: 1000, 0: pytest.approx(250 * unrelated, abs=50)}
    assert sampler.background_counts(Index.of_record(example, 0, 0)) == [unrelated]


@given(
    st.integers(0, 10**6),
    st.integers(0, 6),
    st.integers(0, 9),
    st.sampled_from([None, 4]),
    st.sampled_from([(1024, 256), (12, 5)]),
)
def test_a_draw_never_needs_more_room_than_the_index_says(seed, count, detections, most, limits):
    example = random_example(seed, count, detections)
    index = Index.of_record(example, 0, 0)
    for task, every_relation, share in itertools.product(("predcls", "sgdet"), (False, True), (1, 0.3)):
        sampler = sampler_for(example, task, *limits, max_detections=most)
        sampler = dataclasses.replace(sampler, every_relation=every_relation, background_share=share)
        sample = sampler.draw(example, np.random.default_rng(seed))
        assert len(sample.boxes) == sampler.object_counts(index)[0]
        assert len(sample.pairs) <= sampler.pair_counts(index)[0]


def test_a_pair_with_several_labels_draws_one_and_duplicates_weigh_in():
    example = Example(graph_of([LEFT, RIGHT], [1, 2], [(0, 1, 1), (0, 1, 1), (0, 1, 2), (1, 1, 3)]))
    random, sampler = np.random.default_rng(0), sampler_for(example)
    draws = Counter(tuple(rows(sampler.draw(example, random))) for _ in range(900))
    assert draws.keys() == {((0, 1, 1), (1, 0, 0)), ((0, 1, 2), (1, 0, 0))}
    assert draws[(0, 1, 1), (1, 0, 0)] == pytest.approx(600, abs=45)


def test_detections_take_labels_and_relations_by_overlap_alone():
    detections = np.array([LEFT, [0, 0, 19, 17], APART, [40, 30, 55, 50]], np.float32)
    features = ImageFeatures(detection_boxes=detections, detection_logits=np.zeros((4, 81)))
    example = Example(graph_of([LEFT, APART], [1, 2], [(0, 1, 3)]), features)
    sampler = sampler_for(example, "sgdet")
    sample = sampler.draw(example, np.random.default_rng(0))
    assert sampler.inputs.foreign_classes == 81
    assert sample.labels.tolist() == [1, 1, 2, 0]
    assert rows(sample) == [(0, 1, 0), (0, 2, 3), (1, 0, 0), (1, 2, 3), (2, 0, 0), (2, 1, 0)]


def test_a_relation_keeps_four_pairs_of_detections_and_the_rest_are_not_background():
    features = ImageFeatures(
        detection_boxes=np.repeat([LEFT, APART], 3, axis=0), detection_logits=np.zeros((6, 3))
    )
    example = Example(graph_of([LEFT, APART], [1, 2], [(0, 1, 1)]), features)
    sample = sampler_for(example, "sgdet").draw(example, np.random.default_rng(0))
    assert Counter(sample.predicates.tolist()) == {1: 4, 0: 30 - 9}


def test_only_the_best_detections_are_kept_with_their_pair_features():
    example = random_example(0, 2, 4)
    example.features.detection_logits[:] = [[0, 1, 0], [0, 0, 5], [9, 0, 0], [0, 3, 0]]
    sample = sampler_for(example, "sgdet", max_detections=2).inputs.view(example)
    assert sample.pairs.tolist() == [[0, 1], [1, 0]]
    assert sample.pair_features.tolist() == [[1, 3], [3, 1]]


def test_a_flip_mirrors_boxes_and_map_and_swaps_predicates():
    features = ImageFeatures(feature_map=np.array([[[1], [2]]]))
    example = Example(graph_of([LEFT, RIGHT], [1, 2], [(0, 1, 2), (1, 0, 1)]), features)
    random, sampler = np.random.default_rng(0), sampler_for(example, mirrored=np.array([0, 1, 3, 2]))
    draws = (sampler.draw(example, random) for _ in range(20))
    assert {(*s.boxes[0].tolist(), *s.feature_map.ravel().tolist(), *rows(s)) for s in draws} == {
        (0, 0, 19, 19, 1, 2, (0, 1, 2), (1, 0, 1)),
        (80, 0, 99, 19, 2, 1, (0, 1, 3), (1, 0, 1)),
    }


@pytest.mark.parametrize(("task", "need"), [("sgcls", "box features"), ("sgdet", "detections")])
def test_a_task_without_its_features_is_refused(task, need):
    with pytest.raises(InputError, match=need):
        Inputs.choose(task, {}, FeatureOrigin(), VOCABULARY)


def test_resampling_repeats_images_with_rare_predicates_and_thins_their_common_ones():
    common = Example(graph_of([LEFT, RIGHT], [1, 2], [(0, 1, 1)] * 158))
    mixed = Example(graph_of([LEFT, RIGHT], [1, 2], [(0, 1, 1), (1, 0, 2)]))
    index = Index.join([Index.of_record(example, 0, 0) for example in (common, mixed)])
    resampling = Resampling.create(index.relations, index.predicates, 4, threshold=0.1, drop=0.9, seed=0)
    assert resampling.image_repeats.tolist() == [1, 4]  # sqrt(0.1 / (1 / 160))
    np.testing.assert_allclose(resampling.drop_rates(1)[1:3], [0.9 * 3 / 4, 0])
    assert resampling.drop_rates(0)[1] == 0
    assert rows(sampler_for(mixed).draw(mixed, np.random.default_rng(0), np.array([0, 1, 0, 0]))) == [
        (1, 0, 2)
    ]


def test_statistics_of_a_worked_example():
    first = graph_of([LEFT, RIGHT, APART], [1, 2, 2], [(0, 1, 1), (0, 1, 1), (0, 1, 2), (0, 2, 3)])
    second = graph_of([LEFT, APART], [2, 1], [(0, 1, 1)])
    together = Statistics.count([first, second], VOCABULARY)
    np.testing.assert_allclose(together.predicate_counts, [0, 2 / 3 + 1, 1 / 3, 1])
    assert together.seen_triplets.tolist() == [[1, 2, 1], [1, 2, 2], [1, 2, 3], [2, 1, 1]]
    keys, logits = together.log_frequencies(3)
    assert keys.tolist() == [1 * 3 + 2]
    np.testing.assert_allclose(np.exp(logits) - 0.001, [[2 / 5, 2 / 5, 1 / 5, 0], [1, 0, 0, 0]], atol=1e-6)
    summed = Statistics.count([first], VOCABULARY) + Statistics.count([second], VOCABULARY)
    np.testing.assert_equal(vars(summed), vars(together))


@given(st.integers(0, 1000), st.integers(1, 60))
def test_merging_in_chunks_changes_no_count(seed, rows_per_merge):
    random = np.random.default_rng(seed)
    graphs = [
        graph_of(random_boxes(5, random), random.integers(1, 3, 5), random.integers(1, 4, (relations, 3)))
        for relations in random.integers(0, 5, 12)
    ]
    expected = vars(Statistics.count(graphs, VOCABULARY))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "ROWS_PER_MERGE", rows_per_merge)
        for name, values in vars(Statistics.count(graphs, VOCABULARY)).items():
            np.testing.assert_array_equal(values, expected[name], strict=True)


def test_statistics_do_not_keep_every_background_pair(monkeypatch):
    monkeypatch.setattr(statistics, "ROWS_PER_MERGE", 1000)
    graphs = [graph_of([LEFT] * 100, [1] * 100, [(0, 1, 1)])] * 100
    tracemalloc.start()
    try:
        counts = Statistics.count(graphs, VOCABULARY)
        assert tracemalloc.get_traced_memory()[1] < 4e6  # All pairs would take 20 MB.
    finally:
        tracemalloc.stop()
    assert counts.triplets.tolist() == [[1, 1, 0], [1, 1, 1]]
    assert (counts.annotated.tolist(), counts.overlapping.tolist()) == ([0, 100], [990_000, 100])


def plan_of(objects, batch_size=5, devices=1, seed=0, shapes=3, repeats=None):
    repeats = np.ones_like(objects) if repeats is None else repeats
    pairs = np.minimum(objects * (objects - 1), 1024)
    sizes = {"objects": objects, "pairs": pairs, "map_size": (1, 1), "batch_size": batch_size}
    return Plan(repeats=repeats, devices=devices, shapes=shapes, seed=seed, **sizes)


@pytest.mark.parametrize("devices", [1, 2, 4, 8])
def test_the_order_depends_only_on_seed_and_step(devices):
    objects, repeats = np.arange(12) + 2, np.array([0, 0, 3, 3, 3, 3, 3, 1, 1, 1, 1, 1])
    plan = plan_of(objects, devices=devices, repeats=repeats)
    planned = plan.images(0, 12)
    np.testing.assert_array_equal(plan.images(7, 10), planned[7:10])
    batches = [sorted(step[step != EMPTY]) for step in planned]
    assert batches == [sorted(step[0]) for step in plan_of(objects, repeats=repeats).images(0, 12)]
    assert batches != [sorted(step[0]) for step in plan_of(objects, repeats=repeats, seed=1).images(0, 12)]
    assert batches[:4] != batches[4:8]
    np.testing.assert_array_equal(np.bincount(np.ravel(batches[4:8]), minlength=12), repeats)


def test_few_shapes_hold_every_batch_with_little_padding():
    objects = np.clip(np.random.default_rng(0).gamma(3, 4, 20_000), 2, 62).astype(int)
    plan, pairs = plan_of(objects, batch_size=10, shapes=6), np.minimum(objects * (objects - 1), 1024)
    planned = plan.images(0, 30_000)
    shapes = [plan.shape(images) for images in planned]
    assert len(set(shapes)) == 7  # The six that were fitted, and one for the rare larger batches.
    assert all(
        objects[i].sum() <= s.objects and pairs[i].sum() <= s.pairs
        for i, s in zip(planned, shapes, strict=True)
    )
    assert pairs[planned].sum() / sum(shape.pairs for shape in shapes) > 0.75


def test_a_shape_grows_by_doubling():
    assert Shape(1, 8, 64).grown(8, 65) == Shape(1, 8, 128)
    assert Shape(1, 8, 64).grown(33, 0) == Shape(1, 64, 64)
