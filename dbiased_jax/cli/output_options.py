"""The arguments that say where and in which form graphs are written, shared by `convert` and `predict`."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from dbiased_jax.cli import output_endings, path_checks
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.files.input_guard import refuse_inputs
from dbiased_jax.files.output import open_output
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer

logger = logging.getLogger(__name__)

Write = Callable[[Iterable[Line], Vocabulary, Mapping[str, Path]], None]
"""Takes the lines, all names, and the photos by image id."""

_ROOT_VARIABLE = "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT"


def add_arguments(parser: argparse.ArgumentParser, terminal_form: str = "graphs") -> None:
    parser.set_defaults(terminal_form=terminal_form)
    on_terminal = "" if terminal_form == "graphs" else f"{terminal_form} on a terminal, "
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--to",
        metavar="FORM",
        help=f"{', '.join(WRITERS)}; default: by the ending of --out, {on_terminal}else graphs",
    )
    parser.add_argument(
        "--document-root",
        type=Path,
        metavar="DIR",
        help=f"the folder from which Label Studio serves photos; default: ${_ROOT_VARIABLE}, else /",
    )


@contextlib.contextmanager
def open_writer(arguments: argparse.Namespace) -> Iterator[Write]:
    """Enter it before the slow work, so that a refusal comes at once."""
    name = _form_name(arguments)
    form = WRITERS[name]
    path = _companion_path(form, arguments)
    if arguments.out:
        output_endings.check_ending(arguments.out, name)
    root = arguments.document_root or os.environ.get(_ROOT_VARIABLE)
    with contextlib.ExitStack() as outputs:
        if path:
            companion = outputs.enter_context(open_output(path, arguments.overwrite))
        # Innermost, as a full disk is blamed on the file that was opened last.
        file = outputs.enter_context(open_output(arguments.out, arguments.overwrite))

        def write(lines: Iterable[Line], vocabulary: Vocabulary, photos: Mapping[str, Path]) -> None:
            writer = form(vocabulary, photos, Path(root) if root else None)
            if path:
                writer.write_companion(companion)
                companion.flush()
            writer.write(lines if arguments.out else _promptly(lines, file), file)

        yield write
    if path:
        logger.info("The labelling config is in %s.", path)
    elif form.companion_suffix:
        logger.info("Give --out FILE to get the labelling config too.")


def _form_name(arguments: argparse.Namespace) -> str:
    if arguments.to:
        return arguments.to
    if arguments.out:
        return output_endings.implied_form(arguments.out)
    return arguments.terminal_form if sys.stdout.isatty() else "graphs"


def _promptly(lines: Iterable[Line], file: TextIO) -> Iterator[Line]:
    """What is written for a line shows before the next is awaited, and not inside a progress bar."""
    around = tqdm.external_write_mode if file.isatty() else contextlib.nullcontext
    for line in lines:
        with around():
            yield line
            file.flush()


def _companion_path(form: type[Writer], arguments: argparse.Namespace) -> Path | None:
    out = arguments.out
    if not form.companion_suffix or out is None or (out.exists() and not out.is_file()):
        return None
    path = out.with_suffix(form.companion_suffix)
    for other in filter(None, (out, getattr(arguments, "save_vocabulary", None))):
        if str(other.resolve()).casefold() == str(path.resolve()).casefold():
            raise InputError(
                f"{other} is where the labelling config goes. Give it a name that ends in .json."
            )
    refuse_inputs([path], path_checks.inputs_of(arguments))
    return path
