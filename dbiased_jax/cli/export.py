"""`export`: a model to share or deploy."""

import argparse
import dataclasses
import importlib.util
import logging
from pathlib import Path

from dbiased_jax.cli import name_options
from dbiased_jax.cli.score_options import add_balance
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES

logger = logging.getLogger(__name__)

DEFAULT_MAX_BOXES = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, metavar="RUN", help="a run or export; default: the bundled model"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PATH",
        help="a new folder, or NAME.onnx for that file alone",
    )
    parser.add_argument(
        "--onnx",
        nargs="?",
        const="auto",
        choices=("auto", "boxes"),
        help="also write model.onnx: from pixels if the model has a detector, or else from boxes",
    )
    name_options.add_arguments(parser)
    add_balance(parser, "the balance to predict with by default")
    parser.add_argument(
        "--max-boxes",
        type=int,
        default=DEFAULT_MAX_BOXES,
        metavar="N",
        help="most boxes in an image, for an artifact that takes boxes; default: %(default)s",
    )
    parser.add_argument("--no-stablehlo", action="store_true", help="leave out the StableHLO artifact")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.config.values import change
    from dbiased_jax.export import folder
    from dbiased_jax.formats import wanted_names
    from dbiased_jax.inference.decoding import resolve_balance
    from dbiased_jax.runs.trained_model import BUNDLED_MODEL, TrainedModel

    if not 2 <= arguments.max_boxes <= MAX_BOXES:
        raise InputError(f"--max-boxes is {arguments.max_boxes}; it must be from 2 to {MAX_BOXES:,}.")
    is_one_file = arguments.out.suffix.lower() == ".onnx"
    wants_onnx = is_one_file or arguments.onnx is not None
    if wants_onnx and importlib.util.find_spec("onnx") is None:
        raise InputError("exporting to ONNX needs the extra `onnx`. Run `pip install onnx`.")
    folder.refuse_existing(arguments.out)
    workdir = arguments.workdir or BUNDLED_MODEL
    model = TrainedModel.load(workdir)
    model = model.renamed(wanted_names.choose(model.run.vocabulary, **name_options.given(arguments)))
    trained = model.run
    if arguments.balance is not None:
        balance = resolve_balance(trained, arguments.balance)
        change(trained.config, {"evaluate.decoding": "balance", "evaluate.balance": balance})
        trained = dataclasses.replace(trained, reading_balance=balance)
    model, onnx = model._replace(run=trained), None
    if wants_onnx:
        from dbiased_jax.export.to_onnx.model import convert

        onnx = convert(workdir, model, arguments.max_boxes, from_boxes=arguments.onnx == "boxes")
        if is_one_file:
            folder.export_file(arguments.out, onnx)
            logger.info("The model is in %s. ONNX Runtime runs it.", arguments.out)
            return
    folder.export(
        workdir, arguments.out, model, None if arguments.no_stablehlo else arguments.max_boxes, onnx
    )
    logger.info("The model is in %s. Give that as --workdir to predict or evaluate.", arguments.out)
