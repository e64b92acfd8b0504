"""A video of the frames with their boxes, beside their graphs."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.drawing import picture
from dbiased_jax.files import atomic
from dbiased_jax.video import clips, libraries
from dbiased_jax.video.clips import Frame

Draw = Callable[[Frame, SceneGraph], None]

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_GRAPH_WIDTH, _LEAST_HEIGHT = 560, 560
_TICK = Fraction(1, 1000)


def check_target(path: Path) -> None:
    if path.suffix.lower() not in _CONTAINERS or (path.exists() and not path.is_file()):
        raise InputError(
            f"cannot draw a video into {path}. Name a file that ends in {', '.join(_CONTAINERS)}."
        )
    if path.is_file() and path.stat().st_size:
        with contextlib.suppress(InputError):
            if clips.metadata(path).get("comment") == picture.MARK:
                return
        raise InputError(f"{path} is no drawing of ours, and would be lost. Move it, or choose another name.")


@contextlib.contextmanager
def open_drawing(path: Path, vocabulary: Vocabulary, fps: float) -> Iterator[Draw]:
    """However the block ends, the frames drawn so far are kept: a camera is only ever interrupted."""
    av, times, stop = libraries.load("av"), list[float](), None
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.write_file(path) as file, av.open(file, "w", _CONTAINERS[path.suffix.lower()]) as container:
        container.metadata["comment"] = picture.MARK
        rate = Fraction(max(round(fps * 1000), 1), 1000)
        # Without frames held back, the encoder needs no more memory for a long clip than for a short one.
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "tune": "zerolatency"})
        encoder = stream.codec_context
        encoder.time_base = _TICK

        def draw(frame: Frame, graph: SceneGraph) -> None:
            composition = _composition(graph, vocabulary)
            if not times:
                width, height = (side + 2 * picture.MARGIN for side in composition.photo_size)
                # H.264 needs even sides.
                encoder.width, encoder.height = (
                    width // 2 * 2 + _GRAPH_WIDTH,
                    max(height // 2 * 2, _LEAST_HEIGHT),
                )
            image = _on_canvas(
                picture.paint(composition, frame.pixels), composition, encoder.width, encoder.height
            )
            times[:] = (
                (times[0], max(frame.time, times[1] + 2 * _TICK)) if times else (frame.time, frame.time)
            )
            drawn = av.VideoFrame.from_image(image)
            drawn.pts, drawn.time_base = round((times[1] - times[0]) / _TICK), _TICK
            container.mux(stream.encode(drawn))

        try:
            yield draw
        except BaseException as error:
            if not times or isinstance(error, OSError):
                raise
            stop = error
        if not times:
            raise InputError(f"there is no frame to draw into {path}.")
        container.mux(stream.encode())
    if stop:
        raise stop


def _composition(graph: SceneGraph, vocabulary: Vocabulary) -> picture.Composition:
    if len(graph.labels) <= picture.MAX_OBJECTS and len(graph.relations) <= picture.MAX_RELATIONS:
        # The layout follows the ranking, and must hold still while only the scores change.
        relations = np.unique(graph.relations, axis=0)
        graph = dataclasses.replace(graph, relations=relations, object_scores=None, relation_scores=None)
    assert graph.own is not None
    return picture.compose(graph, vocabulary, [each["track"] - 1 for each in graph.own.objects])


def _on_canvas(
    painted: Image.Image, composition: picture.Composition, width: int, height: int
) -> Image.Image:
    """All frames of a video have one size. The photo keeps its own, and a large graph shrinks."""
    canvas, edge = (
        Image.new("RGB", (width, height), picture.PAPER),
        composition.photo_size[0] + 2 * picture.MARGIN,
    )
    photo = painted.crop((0, 0, edge, composition.photo_size[1] + 2 * picture.MARGIN))
    graph = painted.crop((edge, 0, *painted.size))
    photo.thumbnail((width - _GRAPH_WIDTH + 1, height + 1))
    graph.thumbnail((_GRAPH_WIDTH, height))
    canvas.paste(photo, (0, max(height - photo.height, 0) // 2))
    canvas.paste(graph, (width - _GRAPH_WIDTH, (height - graph.height) // 2))
    return canvas
