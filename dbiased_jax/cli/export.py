"""`export`: a model to share."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.runs.weights import export

    export(arguments.workdir, arguments.out)
    logger.info("The model is in %s. Give that as --workdir to predict or evaluate.", arguments.out)
