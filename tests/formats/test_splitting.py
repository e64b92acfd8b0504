import collections
import dataclasses
import gzip

import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SPLITS, GraphSet, SceneGraph, Vocabulary
from dbiased_jax.formats import readers
from dbiased_jax.formats.completion import complete

VOCABULARY = Vocabulary(("cup", "table", "chair"), ("on",))


def scene(rng, count=6):
    corners = rng.uniform(0, 500, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(60, 160, (count, 2))]).astype(np.float32)
    labels = rng.integers(1, 4, count, np.int32)
    return SceneGraph(rng.bytes(8).hex(), boxes, labels, np.array([[0, 1, 1]], np.int32))


def redrawn(rng, graph, boxes, **changes):
    """Another image, with its boxes in another order."""
    order = rng.permutation(len(boxes))
    boxes, labels = boxes[order].astype(np.float32), graph.labels[order]
    return dataclasses.replace(graph, id=rng.bytes(8).hex(), boxes=boxes, labels=labels, **changes)


def video(rng, length, count=6, pan=0, speed=2):
    """Each object drifts its own way, so that distant frames have nothing in common."""
    first = scene(rng, count)
    steps = np.tile(np.abs(rng.normal(0, speed, (count, 2)) + np.array([pan, 0])), 2)
    return [
        redrawn(rng, first, first.boxes + frame * steps + rng.uniform(0, 2, (count, 4)))
        for frame in range(length)
    ]


def cut(graphs, vocabulary=VOCABULARY):
    return {graph.id: graph.split for graph in complete(GraphSet(vocabulary, list(graphs))).graphs}


def assert_whole(groups, splits):
    assert [len({splits[graph.id] for graph in group}) for group in groups] == [1] * len(groups)


def shares(splits):
    counts = collections.Counter(splits.values())
    return [counts[split] / len(splits) for split in SPLITS]


def flat(groups):
    return [graph for group in groups for graph in group]


def without_splits(graph_set):
    return [dataclasses.replace(graph, split=None) for graph in graph_set.graphs]


@pytest.mark.parametrize("count", [2, 6, 30])
@pytest.mark.parametrize("scale", [(1, 1), (0.5, 0.5), (2, 1.3)])
def test_copies_and_resized_copies_stay_together(count, scale):
    rng = np.random.default_rng(0)
    originals = [scene(rng, count) for _ in range(200)]
    groups = [[each, redrawn(rng, each, (each.boxes * np.tile(scale, 2)).round())] for each in originals[:60]]
    assert_whole(groups, cut(flat(groups) + originals[60:]))


@pytest.mark.parametrize(("count", "pan"), [(2, 0), (6, 0), (6, 40)])
def test_videos_stay_whole_and_the_shares_are_evened_out(count, pan):
    rng = np.random.default_rng(1)
    videos = [video(rng, 30, count, pan) for _ in range(20)]
    splits = cut(flat(videos))
    assert_whole(videos, splits)
    assert shares(splits) == pytest.approx([0.7, 0.1, 0.2], rel=0.26)


def test_frames_that_lose_a_box_or_are_stored_many_times_stay_together():
    rng = np.random.default_rng(2)
    videos = []
    for _ in range(12):
        frames = [dataclasses.replace(f, boxes=f.boxes[1:], labels=f.labels[1:]) for f in video(rng, 4, 9)]
        videos.append([redrawn(rng, frame, frame.boxes) for frame in frames for _ in range(40)])
    assert_whole(videos, cut(flat(videos)))


def test_lines_that_name_one_photo_stay_together():
    rng = np.random.default_rng(3)
    groups = [[dataclasses.replace(scene(rng), photo=f"{i}.jpg") for _ in range(2)] for i in range(50)]
    assert_whole(groups, cut(flat(groups)))


def test_validation_is_cut_from_training_by_whole_videos():
    rng = np.random.default_rng(4)
    videos = [video(rng, 20) for _ in range(20)]
    splits = cut([*flat(videos), dataclasses.replace(scene(rng), split="test")])
    assert_whole(videos, splits)
    assert shares(splits) == pytest.approx([0.9, 0.1, 0], abs=0.03)


def test_small_groups_keep_their_split_as_the_set_grows():
    rng = np.random.default_rng(5)
    videos = [video(rng, 3) for _ in range(800)]
    before, after = cut(flat(videos[:400])), cut(flat(videos))
    assert_whole(videos, after)
    assert before.items() <= after.items()


def test_one_long_video_is_cut_into_stretches_with_validation_between():
    frames = video(np.random.default_rng(6), 1000, speed=6)
    completed = complete(GraphSet(VOCABULARY, frames))
    splits = np.array([graph.split for graph in completed.graphs])
    assert collections.Counter(splits) == {"train": 700, "val": 100, "test": 200}
    assert np.abs(np.flatnonzero(splits == "test")[:, None] - np.flatnonzero(splits == "train")).min() > 80
    assert "One chain of 1,000 near-duplicates" in completed.caveats[1]


@pytest.mark.parametrize("jitter", [0, 5])
@pytest.mark.parametrize("length", [3, 300])
def test_a_set_of_one_still_scene_is_refused(jitter, length):
    rng = np.random.default_rng(7)
    still = scene(rng)
    with pytest.raises(InputError, match=r'nearly the same boxes.*give each image a "split"'):
        cut(redrawn(rng, still, still.boxes + rng.uniform(0, jitter, (6, 4))) for _ in range(length))


@pytest.mark.parametrize("seed", range(3))
def test_the_robots_frames_do_not_leak_whatever_their_ids_order_and_sizes(shared, seed):
    source = readers.read(shared / "data/robot", "coco")
    rng = np.random.default_rng(seed)
    frames = sorted(without_splits(source), key=lambda graph: graph.photo[-10:])
    frames = [dataclasses.replace(frame, id=rng.bytes(8).hex(), photo=None) for frame in frames]
    splits = cut(frames, source.vocabulary)

    train, test = (
        np.flatnonzero([splits[frame.id] == split and len(frame.relations) > 0 for frame in frames])
        for split in ("train", "test")
    )
    gaps = np.abs(test[:, None] - train).min(axis=1)
    assert (gaps == 1).mean() < 0.1  # A draw by id alone gives 0.9.
    assert np.median(gaps) >= 10
    assert shares(splits) == pytest.approx([0.7, 0.1, 0.2], abs=0.12)
    for split, least in (("val", 0.05), ("test", 0.15)):
        assert sum(len(frame.relations) for frame in frames if splits[frame.id] == split) > least * 7332

    # Another order of lines may also number the classes in another order.
    classes = source.vocabulary.objects[::-1]
    others = [dataclasses.replace(f, labels=len(classes) + 1 - f.labels, size=None) for f in frames]
    assert cut(rng.permutation(others), dataclasses.replace(source.vocabulary, objects=classes)) == splits


def test_unrelated_photos_with_few_boxes_are_cut_near_the_aims(shared, tmp_path):
    path = tmp_path / "vcoco.jsonl"
    path.write_bytes(gzip.decompress((shared / "data/labels/vcoco.jsonl.gz").read_bytes()))
    source = readers.read(path)
    assert shares(cut(without_splits(source), source.vocabulary)) == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
