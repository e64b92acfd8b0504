"""`prepare`: annotations, and features where there are any, into a prepared set."""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from dbiased_jax.cli import detection_options, path_checks, shard_option, source_options
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet
from dbiased_jax.datasets import store
from dbiased_jax.datasets.feature_files import FeatureFiles
from dbiased_jax.datasets.staging import Staging
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.formats import class_names, detections, repeats
from dbiased_jax.formats.completion import complete
from dbiased_jax.formats.readers.base import FORMATS
from dbiased_jax.formats.summary import summarise
from dbiased_jax.prepare import writer
from dbiased_jax.prepare.record_files import FeatureSource

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_options.add_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: data/<format or source name>")
    parser.add_argument("--overwrite", action="store_true", help="replace a prepared set at --out")
    parser.add_argument(
        "--detector",
        metavar="D",
        help="for --photos: fit (default), fit-owl, owl, detr, or a hub id, folder or file",
    )
    parser.add_argument(
        "--short-side", type=int, metavar="N", help="photo size for detr (480) or a Faster R-CNN (600)"
    )
    parser.add_argument(
        "--detections",
        type=Path,
        metavar="PATH",
        help="another detector's boxes: graph lines, COCO results or a folder of YOLO text",
    )
    detection_options.add_arguments(parser)
    parser.add_argument("--no-features", action="store_true", help="take only their sizes from --photos")
    parser.add_argument("--features", type=Path, metavar="DIR", help="your own arrays: one .npz per image")
    parser.add_argument(
        "--shard",
        type=shard_option.parse,
        default=writer.WHOLE,
        metavar="I/N",
        help="be job I of N, from 0, that share one --out; the last to finish joins the set",
    )


def run(arguments: argparse.Namespace) -> None:
    extracts = arguments.photos and not (arguments.features or arguments.no_features)
    if not extracts and (arguments.detector or arguments.short_side or arguments.detections):
        raise InputError(
            "--detector, --short-side and --detections need --photos, without --features or --no-features."
        )
    if not arguments.detections and (arguments.class_names or arguments.yolo_columns):
        raise InputError("--class-names and --yolo-columns explain --detections, which is not given.")
    is_general = FORMATS[arguments.format].is_general
    out = arguments.out or Path("data", arguments.source.resolve().stem if is_general else arguments.format)
    if (out / store.MANIFEST).exists():  # Any other folder is never replaced.
        refuse_inputs([out], path_checks.inputs_of(arguments))
    writer.check_destination(out, arguments.overwrite)
    graph_set = as_read = source_options.read(arguments)
    # Feature files follow the objects as listed, so with them the reader has left repeats alone.
    if arguments.features and is_general:
        graph_set = dataclasses.replace(as_read, graphs=repeats.merge_fresh_boxes(as_read.graphs))
    graph_set = complete(graph_set)
    source: FeatureSource | None = None
    if arguments.features:
        source = FeatureFiles(arguments.features, as_read.graphs)
    print(summarise(graph_set), flush=True)
    fitted = None
    if extracts:
        source, fitted = _photo_features(arguments, graph_set, out)
    if writer.write(graph_set, out, source, arguments.overwrite, arguments.shard, fitted):
        logger.info("The prepared set is in %s.", out)
        _report_detections(store.PreparedSet(out))


def _photo_features(
    arguments: argparse.Namespace, graph_set: GraphSet, out: Path
) -> tuple[FeatureSource, dict[str, Any]]:
    """Also gives the weights that the detector has learnt from the set."""
    from dbiased_jax.detectors.labelled_photos import LabelledPhotos
    from dbiased_jax.detectors.loading import DEFAULT, detector_for_set
    from dbiased_jax.prepare.photo_features import PhotoFeatures

    given = None
    if arguments.detections:
        names = arguments.class_names and class_names.of(arguments.class_names)
        columns = detection_options.columns(arguments)
        given = detections.read(arguments.detections, graph_set, arguments.photos, names, columns)
    # Given detections need only features, and a fitted detector has one size.
    name = arguments.detector or (DEFAULT if given or arguments.short_side else "fit")
    photos = LabelledPhotos(graph_set, arguments.photos)
    detector = detector_for_set(
        name, photos, Staging(out).folder / "detector", short_side=arguments.short_side
    )
    return PhotoFeatures(detector, photos, given), detector.own_weights()


def _report_detections(prepared: store.PreparedSet) -> None:
    description = prepared.description
    if "detection_boxes" not in description.row_shapes or "val" not in description.images:
        return
    from dbiased_jax.batching import pipeline
    from dbiased_jax.prepare import detection_report

    fields = {field: description.row_shapes[field] for field in detection_report.FIELDS}
    examples = pipeline.examples(
        prepared, prepared.index(["val"]), np.arange(description.images["val"]), fields
    )
    names = description.origin.classes.get("detection_logits")
    if text := detection_report.describe(examples, prepared.vocabulary, names):
        print(f"\n{text}")
