"""The arguments that explain another detector's files, shared by `predict` and `prepare`."""

import argparse
from pathlib import Path

from dbiased_jax.formats import yolo_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--class-names",
        type=Path,
        metavar="FILE",
        help="what your detector's class numbers mean: data.yaml, classes.txt or COCO annotations",
    )
    parser.add_argument(
        "--yolo-columns", metavar="NAMES", help="what follows the class in YOLO text, such as box,score,track"
    )


def columns(arguments: argparse.Namespace) -> yolo_columns.Columns | None:
    return yolo_columns.parse(arguments.yolo_columns) if arguments.yolo_columns else None
