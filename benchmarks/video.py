"""How steady graphs of video are: `python -m benchmarks.video PHOTOS TRUTH.jsonl`.

Frames that are predicted one by one have no tracks. So that both ways are judged alike, objects are told
apart by their label and their true place in the photo, and never by our tracks. See docs/video.md.
"""

import argparse
import collections
import dataclasses
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from benchmarks.moving_photos import FRAMES, make_clip, window
from dbiased_jax import Predictor, Scorer, photos, predict_video
from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.formats import graph_lines
from dbiased_jax.video.clips import DEFAULT_FPS, Clip, Frame

Line = Any
_SAME_PLACE, _SAME_BOX, _IN_VIEW, _SCALE = 0.5, 0.8, 0.9, 1000
_WAYS = ("frame by frame", "as video")


def places(photo: str, frame: int, line: Line) -> Float[np.ndarray, "objects 4"]:
    """The line's boxes, in thousandths of the photo."""
    near, far = window(photo, frame).reshape(2, 2)
    corners = np.reshape([each["box"] for each in line["objects"]], (-1, 2, 2))
    return (near + corners / (line["width"], line["height"]) * (far - near)).reshape(-1, 4) * _SCALE


class Things:
    """The distinct objects of a clip's lines: boxes of one label at one place in the photo."""

    def __init__(self, photo: str, frames: Sequence[int], lines: Sequence[Line]) -> None:
        self._lines, self._labels, sightings = lines, list[str](), list[list[np.ndarray]]()
        self._places = [places(photo, frame, line) for frame, line in zip(frames, lines, strict=True)]
        self._of_lines: list[list[int]] = [[] for _ in lines]
        self._boxes = np.zeros((0, 4))
        for line, found, things in zip(lines, self._places, self._of_lines, strict=True):
            for entry, box in zip(line["objects"], found, strict=True):
                overlaps = boxes.iou(box[None], self._boxes) * [
                    each == entry["label"] for each in self._labels
                ]
                if is_new := overlaps.max(initial=0) < _SAME_PLACE:
                    self._labels.append(entry["label"])
                    sightings.append([])
                things.append(len(sightings) - 1 if is_new else int(overlaps.argmax()))
                sightings[things[-1]].append(box)
                self._boxes = np.array([np.mean(each, axis=0) for each in sightings])
        views = np.array([window(photo, frame) for frame in frames]) * _SCALE
        shares = boxes.area(boxes.intersection(self._boxes[None], views[:, None])) / boxes.area(self._boxes)
        self.staying = set(np.flatnonzero(shares.min(axis=0) >= _IN_VIEW).tolist())

    def relations(self) -> list[set[tuple[int, str, int]]]:
        """For each frame, those between things that stay in view."""
        return [
            {
                (things[each["subject"]], each["predicate"], things[each["object"]])
                for each in line["relations"]
                if {things[each["subject"]], things[each["object"]]} <= self.staying
            }
            for line, things in zip(self._lines, self._of_lines, strict=True)
        ]

    def keeps_its_track(self, thing: int) -> bool:
        """Wherever a later frame lists it, or its very box under another label, its first track is there."""
        first = None
        for line, found, things in zip(self._lines, self._places, self._of_lines, strict=True):
            tracks = np.array([each["track"] for each in line["objects"]], int)
            is_it, overlaps = np.array(things) == thing, boxes.iou(self._boxes[thing][None], found)
            if first is None:
                first = tracks[is_it][0] if is_it.any() else None
            elif (is_it | (overlaps >= _SAME_BOX)).any() and first not in tracks[overlaps > 0]:
                return False
        return True


def steadiness(photo: str, frames: Sequence[int], lines: Sequence[Line]) -> collections.Counter[str]:
    things = Things(photo, frames, lines)
    relations = things.relations()
    counts = collections.Counter(
        {
            "relations listed": sum(map(len, relations)),
            "changes": sum(len(before ^ after) for before, after in itertools.pairwise(relations)),
        }
    )
    if "frame" in lines[0]:
        related = {end for each in relations for triplet in each for end in triplet[::2]}
        for title, group in (("objects in view", things.staying), ("those in a relation", related)):
            counts[title] = len(group)
            counts[f"{title}, keeping their track"] = sum(map(things.keeps_its_track, group))
    return counts


def after_a_cut(predictor: Predictor, before: Sequence[Frame], after: Sequence[Frame]) -> dict[str, int]:
    """A second of one clip and then of another. Both get one size, as a change of size gives a cut away."""
    second = round(DEFAULT_FPS)
    shots = [*before[-second:], *after[: second + 1]]
    frames = (np.asarray(Image.fromarray(each.pixels).resize((640, 480))) for each in shots)
    lines = list(predict_video(frames, predictor))
    return {
        f"relations from before a cut, {title}": sum(each["since"] < 1 for each in lines[row]["relations"])
        for title, row in (("just before it", second - 1), ("just after it", second), ("1 s after it", -1))
    }


def recall(truth: GraphSet, last_lines: dict[str, Line], vocabulary: Vocabulary) -> dict[str, float]:
    names = Vocabulary(
        tuple(dict.fromkeys(truth.vocabulary.objects + vocabulary.objects)),
        tuple(dict.fromkeys(truth.vocabulary.predicates + vocabulary.predicates)),
    )
    scorer = Scorer(names, task="sgdet")
    for graph in truth.graphs:
        if line := last_lines.get(graph.id):
            found = graph_lines.from_record(line | {"cut": False}, names)
            scaled = boxes.scale(
                found.boxes, *np.divide(line["photo_size"], (line["width"], line["height"])).tolist()
            )
            scorer.add(graph, dataclasses.replace(found, boxes=scaled, size=graph.size))
    metrics = scorer.result().metrics
    return {key: round(metrics[key], 1) for key in ("R@20", "R@100")}


def measure(predictor: Predictor, chosen: Sequence[Path], truth: GraphSet, folder: Path) -> None:
    counts = {way: collections.Counter[str]() for way in _WAYS}
    last_lines = collections.defaultdict[tuple[str, bool], dict[str, Line]](dict)
    before: list[Frame] = []
    for photo in chosen:
        if not (path := folder / f"{photo.stem}.mp4").exists():
            make_clip(photo, path)
        frames = list(Clip(path).frames(DEFAULT_FPS))
        assert frames[-1].number == FRAMES - 1
        for full in (False, True):
            alone = list(
                predictor.stream([each.pixels for each in (frames[-1:] if full else frames)], full=full)
            )
            for way, lines in zip(
                _WAYS, (alone, list(predict_video(path, predictor, full=full))), strict=True
            ):
                last_lines[way, full][photo.name] = {**lines[-1], "photo_size": photos.upright_size(photo)}
                if not full:
                    counts[way].update(steadiness(photo.name, [each.number for each in frames], lines))
        counts[_WAYS[1]].update(after_a_cut(predictor, before, frames) if before else {})
        before = frames
    for way in _WAYS:
        print(f"{way}:", *(f"{title}: {count}" for title, count in counts[way].items()), sep="\n  ")
        for full in (False, True):
            figures = recall(truth, last_lines[way, full], predictor.vocabulary)
            print(f"  last frame{', with --full' * full}: {figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder")
    parser.add_argument("truth", type=Path, help="graph lines, whose ids are the photos' names")
    parser.add_argument("--count", type=int, default=20, help="how many photos, the first by name")
    parser.add_argument("--workdir", type=Path, help="a run; default: the bundled model")
    arguments = parser.parse_args()
    predictor = Predictor(arguments.workdir)
    truth = graph_lines.read(arguments.truth, predictor.vocabulary)
    with tempfile.TemporaryDirectory() as folder:
        measure(predictor, photos.find(arguments.photos)[: arguments.count], truth, Path(folder))


if __name__ == "__main__":
    main()
