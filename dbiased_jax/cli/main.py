"""Chooses the verb, and turns bad input into a short message.

A verb is a module with `add_arguments(parser)` and `run(arguments)`, which may return an exit status.
Verbs import JAX and TensorFlow inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from dbiased_jax.cli import termination
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.plugins import load_plugin
from dbiased_jax.runtime import process_settings
from dbiased_jax.runtime.progress import BarAwareHandler
from dbiased_jax.version import VERSION

VERBS = {
    "prepare": "turn annotations, and photos or features, into a prepared set",
    "train": "train, validate, then test; the same command resumes",
    "evaluate": "restore a run and score it on a split",
    "predict": "photos, video or graph lines in; scene graphs out",
    "score": "score any model's graph lines against the truth",
    "sweep": "train a table's runs, over seeds; the same command resumes",
    "convert": "turn annotations of any format into graph lines or another output form",
    "draw": "draw graph lines or other annotations on their photos",
    "report": "compare runs: one HTML page, and Markdown, CSV and LaTeX tables",
    "export": "write a compact model, and an artifact that runs without this package",
}
INTERRUPTED = 130
_PLUGIN_HELP = "a Python file that registers parts of your own; it is run, and may be repeated"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="dbiased", description="Scene graph generation with DBiased-P.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, summary in VERBS.items():
        verb_parser = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv[:1]:
            verb = importlib.import_module(f"dbiased_jax.cli.{name}")
            verb.add_arguments(verb_parser)
            verb_parser.add_argument(
                "--plugin", type=Path, action="append", default=[], metavar="FILE", help=_PLUGIN_HELP
            )
            verb_parser.set_defaults(run=verb.run)
    arguments, unknown = parser.parse_known_args(argv)
    # Flags such as --config.a.b=v belong to ml-collections, for the verbs that take a config.
    if unknown and "config" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.overrides = unknown
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    process_settings.tune()
    from dbiased_jax.cli import path_checks  # It needs NumPy, for which `--help` should not wait.

    logger = logging.getLogger("dbiased_jax")
    logger.handlers = [BarAwareHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with termination.as_interrupt():
            path_checks.refuse_addresses(arguments)
            for path in arguments.plugin:
                load_plugin(path)
            path_checks.protect_inputs(arguments)
            return arguments.run(arguments) or 0
    except (InputError, OSError) as error:
        print(f"dbiased {arguments.verb}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"dbiased {arguments.verb}: interrupted", file=sys.stderr)
        return INTERRUPTED
