"""What holds for the paths of every verb: they are local, and no output is an input."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dbiased_jax.files import input_guard
from dbiased_jax.files.input_guard import RUN_FILES, SET_FILES, files_below
from dbiased_jax.files.local_paths import local_detector, local_path

_OUTPUTS = ("out", "json", "save_vocabulary", "draw")
_POSITIONAL = {"inputs": "INPUT", "runs": "RUN"} | {
    name: name.upper() for name in ("source", "truth", "predictions")
}
_FOLDER_CONTENTS = {
    "workdir": RUN_FILES,
    "runs": RUN_FILES,
    "data": SET_FILES,
    "features": ("*.npz", "classes.json"),
}


def refuse_addresses(arguments: argparse.Namespace) -> None:
    for name, value in _values(arguments):
        if name == "detector" and value:
            local_detector(value, "--detector")
        elif isinstance(value, Path) or (name == "config" and value):
            local_path(value, _POSITIONAL.get(name, f"--{name.replace('_', '-')}"))


def protect_inputs(arguments: argparse.Namespace) -> None:
    """A verb that learns of more inputs or outputs later checks those itself."""
    named = [value for name, value in _values(arguments) if name in _OUTPUTS and value]
    outputs = [path for path in named if not path.is_dir()]
    if arguments.verb == "report":
        outputs += [arguments.out / "index.html", *arguments.out.glob("[0-9]*-*")]
    input_guard.refuse_inputs(outputs, inputs_of(arguments))


def inputs_of(arguments: argparse.Namespace) -> Iterator[Path]:
    from dbiased_jax import photos

    photo_names = [f"*{extension}" for extension in photos.EXTENSIONS]
    contents = {**_FOLDER_CONTENTS, "photos": photo_names, "inputs": photo_names}
    for name, value in _values(arguments):
        if name == "detector" and value:
            yield from input_guard.detector_files(value)
        elif isinstance(value, Path) and name not in _OUTPUTS:
            yield value
            if name in contents:
                yield from files_below(value, contents[name])
            elif name == "source":
                yield from _companions(value, arguments.format)


def _companions(source: Path, format: str) -> Iterator[Path]:
    """The files that a format reads."""
    from dbiased_jax.formats.readers.base import FORMATS

    patterns = [pattern.lower() for pattern in FORMATS[format].files]
    below = (path for depth in ("*", "*/*.*", "*/*/*.*") for path in source.glob(depth))
    candidates = below if source.is_dir() else source.parent.glob("*")
    return (path for path in candidates if any(map(Path(path.name.lower()).match, patterns)))


def _values(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    for name, value in vars(arguments).items():
        yield from ((name, each) for each in (value if isinstance(value, list) else [value]))
