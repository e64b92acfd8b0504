"""`predict`, where its inputs are video clips."""

import argparse
import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path

from dbiased_jax import photos
from dbiased_jax.cli import output_options
from dbiased_jax.core.errors import InputError
from dbiased_jax.drawing.file_names import drawing_paths
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.predict.line_types import GraphLine
from dbiased_jax.predict.predictor import Predictor
from dbiased_jax.runtime.progress import progress_bar
from dbiased_jax.video.clips import DEFAULT_FPS, Clip, DamagedClip, check_fps, is_clip
from dbiased_jax.video.prediction import predict_video

logger = logging.getLogger(__name__)


def are_asked_for(arguments: argparse.Namespace) -> bool:
    """Refuses inputs and options that do not go together."""
    clips = [path for path in arguments.inputs if is_clip(path)]
    if not clips:
        if arguments.fps is not None:
            raise InputError("--fps is for video, and no input is a video file. Name the clips themselves.")
        return False
    if other := next((path for path in arguments.inputs if path not in clips), None):
        raise InputError(
            f"{clips[0]} is a video, and {other} is not. Predict for clips in a command of their own."
        )
    if len(set(clips)) < len(clips):
        raise InputError(f"the clip {max(clips, key=clips.count)} is given twice. Name each input once.")
    for option in ("photos", "features", "class_names", "yolo_columns", "image_size"):
        if getattr(arguments, option):
            raise InputError(
                f"--{option.replace('_', '-')} is for given boxes, and {clips[0]} is a video. Leave it out."
            )
    if arguments.to == "label-studio":
        raise InputError("Label Studio's tasks need photos. Save the clip's frames, and predict for those.")
    return True


def run(arguments: argparse.Namespace, predictor: Predictor, write: output_options.Write) -> int:
    """Gives the exit status. A damaged clip costs only the frames that it lacks."""
    check_fps(fps := DEFAULT_FPS if arguments.fps is None else arguments.fps)
    clips, drawings = [Clip(path) for path in arguments.inputs], _drawings(arguments)
    refuse_inputs(
        filter(None, [arguments.out, *drawings]), itertools.chain(predictor.files(), arguments.inputs)
    )
    options = {"fps": fps, "full": arguments.full, "top_k": arguments.top_k, "threshold": arguments.threshold}
    of_clips = [
        predict_video(clip.path, predictor, draw=drawing, **options)
        for clip, drawing in itertools.zip_longest(clips, drawings)
    ]
    faults = []

    def lines() -> Iterator[GraphLine]:
        for clip, found in zip(clips, of_clips, strict=True):
            total = math.ceil((clip.seconds or 0) * min(fps, clip.rate))
            try:
                yield from progress_bar("Predicting", total, "frame", found, leave=False)
            except DamagedClip as fault:
                logger.error("%s", fault)
                faults.append(fault)

    write(lines(), predictor.vocabulary, {})
    return 1 if faults else 0


def _drawings(arguments: argparse.Namespace) -> list[Path]:
    """`--draw` names a folder, or the video of a single clip."""
    target, clips = arguments.draw, arguments.inputs
    if target is None:
        return []
    if not is_clip(target):
        if photos.is_photo(target) and not target.is_dir():
            raise InputError(f"--draw {target} names a picture. Name a folder, or a video that ends in .mp4.")
        names = [f"{position}/{path.stem}" for position, path in enumerate(clips)]
        return list(drawing_paths(names, target, arguments.overwrite, ".mp4").values())
    if len(clips) > 1:
        raise InputError(f"--draw {target} is one video, and there are {len(clips)} clips. Name a folder.")
    if target.exists() and not arguments.overwrite:
        raise InputError(f"{target} exists. Choose another name, or pass --overwrite.")
    return [target]
