"""`export`: a model to share."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="a new folder")
    parser.add_argument("--balance", type=float, metavar="B", help="the balance to predict with by default")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.inference.decoding import Decoding
    from dbiased_jax.runs.run import Run
    from dbiased_jax.runs.weights import export

    trained = Run.open(arguments.workdir)
    if arguments.balance is not None:
        Decoding.of(trained, arguments.balance)  # Refuses a balance that this run cannot take.
        trained.config.evaluate.balance = arguments.balance
    export(arguments.workdir, arguments.out, trained)
    logger.info("The model is in %s. Give that as --workdir to predict or evaluate.", arguments.out)
