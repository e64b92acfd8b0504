"""The file of settings that other code saves beside its weights."""

import json
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml

from dbiased_jax.core.errors import InputError

Positive = Annotated[int, msgspec.Meta(gt=0)]


class ConfigFile:
    """JSON or YAML. Names are dotted, and a setting that is absent or null has its default."""

    def __init__(self, path: Path) -> None:
        self.path = path
        parse = json.loads if path.suffix == ".json" else yaml.safe_load
        try:
            self._values = parse(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read {path}: {error}. Restore the file that the model had.") from error

    def get(self, name: str, kind: Any, default: Any = None) -> Any:
        value = self._values
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        try:
            return default if value is None else msgspec.convert(value, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}, {name}: {error}. Correct the setting.") from error

    def require(self, supported: Mapping[str, Any]) -> None:
        """For settings that change the results and leave no trace in the tensors."""
        for name, value in supported.items():
            if self.get(name, Any, value) != value:
                raise self.unsupported(name, repr(value))

    def unsupported(self, name: str, supported: str) -> InputError:
        return InputError(
            f"{self.path}: {name} is {reprlib.repr(self.get(name, Any))}, but only {supported} is supported "
            "with these weights. Use another model, or give this one's results with --features."
        )
