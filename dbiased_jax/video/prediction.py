"""Scene graphs for a clip, or for frames from any source."""

import contextlib
import dataclasses
import itertools
import math
import numbers
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import cast

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.files.local_paths import local_path
from dbiased_jax.predict import given_images
from dbiased_jax.predict.given_images import PhotoLike, photo_id
from dbiased_jax.predict.graph_selection import Selection
from dbiased_jax.predict.line_types import GraphLine
from dbiased_jax.predict.predictor import PathLike, Predictor
from dbiased_jax.video import clips, libraries
from dbiased_jax.video.clips import DEFAULT_FPS, Clip, Frame
from dbiased_jax.video.timeline import Timeline

Frames = Iterable[PhotoLike | tuple[float, PhotoLike]]


def predict_video(
    video: PathLike | Frames,
    predictor: Predictor | None = None,
    *,
    fps: float = DEFAULT_FPS,
    full: bool = False,
    top_k: int | None = None,
    threshold: float | None = None,
    draw: PathLike | None = None,
) -> Generator[GraphLine, None, None]:
    """A graph line for each frame. The next frame is not asked for until this one's line has been taken.

    Args:
        video: A clip's file, or any iterable of frames. A frame is a photo as a `Predictor` takes it,
            or a pair of its time in seconds and the photo.
        predictor: By default, one with the bundled model.
        fps: How many frames a second to take from a clip. Frames without times come at this rate.
        full: As for a `Predictor`, and so are `top_k` and `threshold`.
        draw: Where to write a video of the boxes and the graph. It appears at the end, or on `close`.
    """
    clips.check_fps(fps)
    libraries.load("norfair")
    selection = Selection.choose(True, full, top_k, threshold)
    if isinstance(video, str | os.PathLike):
        clip = Clip(local_path(video, "video"))
        frames, name, files, fps = clip.frames(fps), photo_id(clip.path), [clip.path], min(fps, clip.rate)
    elif isinstance(video, Iterable) and not given_images.is_one(video):
        frames, name, files = _timed(video, fps), None, []
    else:
        raise InputError(
            "predict_video takes a clip's path, or many frames. For one photo, call a Predictor."
        )
    predictor = predictor or Predictor()
    drawing = None if draw is None else local_path(draw, "draw")
    if drawing:
        from dbiased_jax.video.drawn_video import check_target

        refuse_inputs([drawing], itertools.chain(files, predictor.files()))
        check_target(drawing)
    return _lines(frames, name, predictor, selection, full, drawing, fps)


def _lines(
    frames: Iterator[Frame],
    name: str | None,
    predictor: Predictor,
    selection: Selection,
    full: bool,
    drawing: Path | None,
    fps: float,
) -> Generator[GraphLine, None, None]:
    timeline = Timeline(predictor.vocabulary, selection, predictor.reader, predictor.finder.min_score)
    with contextlib.ExitStack() as stack:
        if drawing:
            from dbiased_jax.video.drawn_video import open_drawing

            draw = stack.enter_context(open_drawing(drawing, predictor.vocabulary, fps))
        for frame in frames:
            source, found = predictor.pair_scores(frame.pixels, selection, full)
            source = dataclasses.replace(source, id=f"{name}#{frame.number}" if name else str(frame.number))
            graph, line = timeline.add(frame, source, found)
            if drawing:
                draw(frame, graph)
            yield cast(GraphLine, {"id": line["id"], "video": name} | line if name else line)


def _timed(frames: Frames, fps: float) -> Iterator[Frame]:
    last = -math.inf
    for number, frame in enumerate(frames):
        time, photo = frame if isinstance(frame, tuple) and len(frame) == 2 else (number / fps, frame)
        if isinstance(time, bool) or not isinstance(time, numbers.Real) or not last < float(time) < math.inf:
            raise InputError(
                f"frame {number}: its time is {time!r:.40}. Give (seconds, photo), with times that increase."
            )
        last = float(time)
        line = given_images.as_line({"photo": photo}, f"frame {number}", None, needs_labels=False)
        if line["objects"] is not None or (pixels := given_images.pixels(line["photo"], False)) is None:
            raise InputError(f"frame {number} is no photo. Give its pixels, a PIL image, or its file.")
        yield Frame(number, last, pixels)
