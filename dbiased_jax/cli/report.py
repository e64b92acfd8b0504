"""`report`: runs as one page, and as tables."""

import argparse
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a run, a sweep, or a folder of them"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="gets index.html and the tables"
    )
    parser.add_argument(
        "--baseline",
        metavar="ROW",
        help="the label or folder of the row to compare with; default: the sweep's choice, or the first",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the files of an earlier report")


def run(arguments: argparse.Namespace) -> None:
    from dbiased_jax.files.output import open_output
    from dbiased_jax.reports.collection import collect
    from dbiased_jax.reports.report_files import PAGE, titled_markdown, write_report

    collection = collect(arguments.runs, arguments.baseline)
    for sentence in collection.left_out:
        logger.warning("Left out: %s", sentence)
    write_report(collection, arguments.out, arguments.overwrite)
    with open_output(None, overwrite=False) as output:
        output.write("\n".join(map(titled_markdown, collection.tables)))
    logger.info("The report is %s.", arguments.out / PAGE)
