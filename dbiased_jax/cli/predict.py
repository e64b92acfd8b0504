"""`predict`: photos, folders, clips or graph lines in; graph lines out."""

import argparse
import itertools
import logging
from pathlib import Path

from dbiased_jax.cli import detection_options, name_options, output_options, score_options
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.predict.graph_selection import READABLE, SCORABLE
from dbiased_jax.runtime.progress import progress_bar
from dbiased_jax.video.clips import DEFAULT_FPS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"With photos or --draw, graphs are short: at most {READABLE.top_k} relations, and no weak ones. "
        f"For graph lines alone they hold the best {SCORABLE.top_k}, ready for `score`."
    )
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="photos, folders, clips, graph lines, YOLO text or COCO results",
    )
    parser.add_argument(
        "--workdir", type=Path, metavar="RUN", help="a run or export; default: the bundled model"
    )
    name_options.add_arguments(parser)
    output_options.add_arguments(parser, terminal_form="text")
    parser.add_argument(
        "--draw", type=Path, metavar="DIR", help="also write a picture of each graph, or a video of each clip"
    )
    parser.add_argument(
        "--fps",
        type=float,
        metavar="N",
        help=f"frames to take from each second of a clip; default: {DEFAULT_FPS:g}",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing results")
    score_options.add_balance(parser)
    parser.add_argument("--full", action="store_true", help="graphs for `score`, also with photos or --draw")
    parser.add_argument("--top-k", type=int, metavar="K", help="most relations in a graph")
    parser.add_argument("--threshold", type=float, metavar="T", help="least product of a relation's scores")
    parser.add_argument("--min-score", type=float, metavar="S", help="least score of a detected object")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="the photos of the graph lines")
    detection_options.add_arguments(parser)
    parser.add_argument(
        "--image-size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="for YOLO text without photos"
    )
    parser.add_argument("--features", type=Path, metavar="DIR", help="their feature files, as for prepare")
    parser.add_argument(
        "--detector", metavar="D", help="a kind such as detr, hub id, folder or file; default: the model's"
    )


def run(arguments: argparse.Namespace) -> int:
    from dbiased_jax.cli import predict_clips
    from dbiased_jax.predict.detection_files import DetectionFiles
    from dbiased_jax.predict.input_files import InputFiles, listing
    from dbiased_jax.predict.predictor import Predictor

    has_clips = predict_clips.are_asked_for(arguments)
    with output_options.open_writer(arguments) as write:
        predictor = Predictor(
            arguments.workdir,
            **name_options.given(arguments),
            class_names=arguments.class_names,
            detector=arguments.detector,
            balance=arguments.balance,
            min_score=arguments.min_score,
        )
        if has_clips:
            return predict_clips.run(arguments, predictor, write)
        size = arguments.image_size and tuple(arguments.image_size)
        detections = DetectionFiles(predictor, arguments.photos, detection_options.columns(arguments), size)
        inputs = InputFiles(predictor, arguments.inputs, arguments.photos, arguments.features, detections)
        photo_paths = inputs.photo_paths()
        drawings = inputs.drawings(arguments.draw, arguments.overwrite)
        refuse_inputs(
            filter(None, [arguments.out, *drawings.values()]),
            itertools.chain(photo_paths.values(), predictor.files(), arguments.inputs, detections.files),
        )
        if drawings:
            arguments.draw.mkdir(parents=True, exist_ok=True)
        requests = progress_bar(
            "Predicting", len(inputs.jobs), "image", inputs.requests(drawings, arguments.full), leave=False
        )
        options = {"full": arguments.full, "top_k": arguments.top_k, "threshold": arguments.threshold}
        write(predictor.stream(requests, **options), predictor.vocabulary, photo_paths)

    if left_out := predictor.finder.left_out:
        logger.warning("Left out, as the model does not know these classes: %s.", listing(left_out))
    if inputs.skipped:
        logger.warning("Skipped, beside the photos: %s.", listing(inputs.skipped))
    if inputs.failures:
        logger.error(
            "%d of %d photos could not be used. The others are done.", inputs.failures, len(inputs.jobs)
        )
    return 1 if inputs.failures else 0
