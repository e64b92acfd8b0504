"""Keeps an output from replacing an input, under whatever name or link it is reached."""

import fnmatch
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.text_files import walk

# Users keep their own results in these folders too, and may replace those.
RUN_FILES = (
    *("run.json", "vocabulary.json", "statistics.npz", "zero-shot.json", "metrics.json", "outcomes.npz"),
    *("weights.npz", "model.json", "model.stablehlo", "sweep.json", "detector.npz", "lexicon.npz"),
    *("vocabulary-[0-9]*.json", "statistics-[0-9]*.npz"),
    *("*checkpoints/*", "*tensorboard/*"),
)
SET_FILES = ("prepared.json", "vocabulary.json", "dataset_info.json", "features.json", "*.npz", "*.tfrecord*")
DETECTOR_FILES = ("*config.json", "config.yml", "*.safetensors", "detector.npz")


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """A folder among `outputs` is replaced with all that it holds. `inputs` is read only if one exists."""
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    if not existing:
        return
    has_folders = any(path.is_dir() for path in existing.values())
    for path in inputs:
        holders = (
            (*path.parent.resolve().joinpath(path.name).parents, *path.resolve().parents)
            if has_folders
            else ()
        )
        for place in (path, *holders):
            if (identity := _identity(place)) in existing:
                raise InputError(
                    f"writing {existing[identity]} would replace the input {path}. "
                    "Choose another name for the output."
                )


def files_below(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """The files at any depth whose name, or path below `folder`, matches a lower-case pattern."""
    for path in walk(folder):
        spellings = path.name.lower(), path.as_posix().lower()
        if any(fnmatch.filter(spellings, pattern) for pattern in patterns):
            yield folder / path


def detector_files(name: str) -> Iterator[Path]:
    """The name may start with a kind, as in "detr:folder"."""
    for path in (Path(text).expanduser() for text in (name, name.partition(":")[2]) if text):
        yield path
        folder = path.parent if path.is_file() else path
        yield from (file for pattern in DETECTOR_FILES for file in folder.glob(pattern))


def _identity(path: Path) -> tuple[int, int] | None:
    """None for what holds nothing to lose, such as an absent file, a terminal or a pipe."""
    try:
        status = path.resolve().stat()  # "new/../a" leads to "a" once "new" has been made.
    except (OSError, ValueError, RuntimeError):
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None
