"""`predict`: photos, folders or graph lines in; graph lines out."""

import argparse
import itertools
import logging
from pathlib import Path

import msgspec

from dbiased_jax.cli import score_options
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.files.output import open_output
from dbiased_jax.predict.graph_selection import READABLE, SCORABLE
from dbiased_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"With photos or --draw, graphs are short: at most {READABLE.top_k} relations, and no weak ones. "
        f"For graph lines alone they hold the best {SCORABLE.top_k}, ready for `score`."
    )
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="photos, folders or graph lines"
    )
    parser.add_argument(
        "--workdir", type=Path, metavar="RUN", help="a run or export; default: the bundled model"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="also write a picture of each graph")
    parser.add_argument("--overwrite", action="store_true", help="replace existing results")
    score_options.add_balance(parser)
    parser.add_argument("--full", action="store_true", help="graphs for `score`, also with photos or --draw")
    parser.add_argument("--top-k", type=int, metavar="K", help="most relations in a graph")
    parser.add_argument("--threshold", type=float, metavar="T", help="least product of a relation's scores")
    parser.add_argument("--min-score", type=float, metavar="S", help="least score of a detected object")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="the photos of the graph lines")
    parser.add_argument("--features", type=Path, metavar="DIR", help="their feature files, as for prepare")
    parser.add_argument("--detector", metavar="D", help="a kind (default: detr), hub id, folder or file")


def run(arguments: argparse.Namespace) -> int:
    from dbiased_jax.predict.input_files import InputFiles, drawing_paths, listing
    from dbiased_jax.predict.predictor import Predictor

    with open_output(arguments.out, arguments.overwrite) as file:
        predictor = Predictor(
            arguments.workdir,
            detector=arguments.detector,
            balance=arguments.balance,
            min_score=arguments.min_score,
        )
        inputs = InputFiles(predictor, arguments.inputs, arguments.photos, arguments.features)
        photo_paths = [job.photo for job in inputs.jobs if job.photo]
        drawings = drawing_paths(inputs.ids, arguments.draw, arguments.overwrite) if arguments.draw else {}
        refuse_inputs(
            filter(None, [arguments.out, *drawings.values()]),
            itertools.chain(photo_paths, predictor.files(), arguments.inputs),
        )
        if drawings:
            arguments.draw.mkdir(parents=True, exist_ok=True)
        requests = progress_bar(
            "Predicting", len(inputs.jobs), "image", inputs.requests(drawings), leave=False
        )
        options = {"full": arguments.full, "top_k": arguments.top_k, "threshold": arguments.threshold}
        for line in predictor.stream(requests, **options):
            file.write(msgspec.json.encode(line).decode() + "\n")

    if left_out := predictor.finder.left_out:
        logger.warning("Left out, as the model does not know these classes: %s.", listing(left_out))
    if inputs.skipped:
        logger.warning("Skipped, beside the photos: %s.", listing(inputs.skipped))
    if inputs.failures:
        logger.error(
            "%d of %d photos could not be used. The others are done.", inputs.failures, len(inputs.jobs)
        )
    return 1 if inputs.failures else 0
