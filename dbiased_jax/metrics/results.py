"""The record of a finished run. It is three small files, and needs neither weights nor data to be read."""

import dataclasses
import json
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import array_files
from dbiased_jax.files.output import open_output
from dbiased_jax.formats import run_manifest
from dbiased_jax.formats.run_manifest import MANIFEST
from dbiased_jax.metrics.example_images import ExampleImage, from_array, to_array
from dbiased_jax.metrics.frontier import Frontier
from dbiased_jax.metrics.outcomes import Outcomes
from dbiased_jax.metrics.scores import Scores, describe_inputs

OUTCOMES = "outcomes.npz"
METRICS = "metrics.json"
FILES = MANIFEST, OUTCOMES, METRICS
"""In the order of writing. Copy them in this order too, as the last marks the run as finished."""

_REMEDY = "Run the same `dbiased train` command again."

History = dict[str, list[tuple[int, float]]]
Content = TypeVar("Content")


class _Identity(msgspec.Struct):
    config: dict[str, Any]
    data_fingerprint: str
    found: tuple[str, ...] = ()
    inputs: dict[str, Any] = {}


class _Training(msgspec.Struct):
    step: int
    history: History
    planned_steps: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Results:
    config: dict[str, Any]
    """Flat, as in `config["loss.method"]`, with derived values filled in and lists in place of tuples."""
    data_fingerprint: str
    scores: Scores
    """Of the test split, decoded as the run does by default."""
    step: int
    """That of the tested weights."""
    history: History
    """(step, value) for the loss, the speed, and each validation's main figures."""
    outcomes: Outcomes
    examples: tuple[ExampleImage, ...]
    found: tuple[str, ...] = ()
    """The config fields that the run filled in from its sources or stages. Seeds may differ in them."""

    @property
    def balance(self) -> float | None:
        """Where the dial stood for `scores`. None if the run decodes without it."""
        return self.scores.balance

    @property
    def frontier(self) -> Frontier | None:
        """None for a method without a posterior."""
        return self.scores.frontier

    @staticmethod
    def is_finished(folder: Path) -> bool:
        """False also for a run that was tested, and then set to train for more steps."""
        if not all((folder / name).is_file() for name in FILES):
            return False
        planned = run_manifest.read(folder, _Identity).config.get("train.steps")
        return _read_metrics(folder, _Training).planned_steps == planned

    @classmethod
    def read(cls, folder: Path | str) -> "Results":
        folder = Path(folder)
        identity = run_manifest.read(folder, _Identity)
        if not cls.is_finished(folder):
            raise InputError(f"{folder} has no {METRICS} and {OUTCOMES} of a finished run. {_REMEDY}")
        scores, training = _read_metrics(folder, Scores), _read_metrics(folder, _Training)
        if scores.inputs is None and identity.inputs:  # Format 1 states its conditions only in the manifest.
            data = PureWindowsPath(identity.config["data.path"]).name  # This splits at either slash.
            scores = dataclasses.replace(
                scores, data=data, inputs=describe_inputs(identity.inputs["row_shapes"])
            )
        return cls(
            identity.config,
            identity.data_fingerprint,
            scores,
            training.step,
            training.history,
            *_read_outcomes(folder / OUTCOMES, scores),
            found=identity.found,
        )

    def write(self, folder: Path) -> None:
        """Adds the other two files to a folder that has the run's manifest."""
        columns = {
            name: values.astype(np.min_scalar_type(values.max()))
            for name, values in vars(self.outcomes).items()
            if isinstance(values, np.ndarray)
        }
        array_files.save(folder / OUTCOMES, columns | {"examples": to_array(self.examples)})
        training = _Training(self.step, self.history, self.config.get("train.steps"))
        with open_output(folder / METRICS, overwrite=True) as file:
            record = self.scores.to_json() | msgspec.to_builtins(training)
            file.write(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n")


def _read_metrics(folder: Path, content_type: type[Content]) -> Content:
    try:
        return msgspec.json.decode((folder / METRICS).read_bytes(), type=content_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{folder / METRICS} is damaged ({error}). Remove it. {_REMEDY}") from None


def _read_outcomes(path: Path, scores: Scores) -> tuple[Outcomes, tuple[ExampleImage, ...]]:
    arrays = array_files.load(path)
    try:
        examples = from_array(arrays.pop("examples"))
        columns = {name: values.astype(np.int64, casting="safe") for name, values in arrays.items()}
        outcomes = Outcomes(len(scores.per_predicate), **columns)
        is_whole = abs(outcomes.figures()["Mean"] - scores.metrics["Mean"]) < 1e-6
        outcomes.confusions()
    except (KeyError, IndexError, TypeError, ValueError, msgspec.DecodeError):
        is_whole = False
    if not is_whole:
        raise InputError(f"{path} is damaged, or is not of the same run as {METRICS}. Remove it. {_REMEDY}")
    return outcomes, examples
