"""Finds a config by name or path, and applies command-line overrides."""

import inspect
import re
import runpy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from dbiased_jax.config.checks import check, check_decoding
from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.variants import vary
from dbiased_jax.errors import InputError
from dbiased_jax.formats import later_fields
from dbiased_jax.formats.names import suggestion

# A wheel carries the checkout's `configs/` inside the package.
_PACKAGED = Path(__file__).with_name("builtin")
BUILTIN = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"


def default_workdir(name: str) -> Path:
    path, variants = locate(name)
    return Path("runs", "-".join([path.stem, *re.findall(r"\w+", variants)]))


def locate(name: str) -> tuple[Path, str]:
    """The file and the variants of "NAME", "FILE.py" or either with ":variant,variant"."""
    file, separator, variants = name.rpartition(":")
    if not separator or variants.endswith(".py"):
        file, variants = name, ""
    path = Path(file) if file.endswith(".py") else BUILTIN / f"{file}.py"
    if not path.is_file():
        known = ", ".join(sorted(path.stem for path in BUILTIN.glob("*.py")))
        raise InputError(f"no config {file!r}. Give a .py file, or one of {known}.")
    return path, variants


def load(name: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """`overrides` are flags such as "--config.train.steps=100"."""
    path, variants = locate(name)
    given, unapplied = run_file(path, variants)
    if is_sweep(given):
        raise InputError(f"{path} lists the runs of a sweep. Give it to `dbiased sweep`.")
    config = from_fields(dict(flatten(given.to_dict())), str(path))
    _override(vary(config, unapplied), overrides)
    check(config)
    check_decoding(config)
    return config


def run_file(path: Path, variants: str) -> tuple[ConfigDict, str]:
    """What the file's `get_config` gives, and the variants if it takes none. The file is code, and is run."""
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        takes_variants = inspect.signature(get_config).parameters
        given = get_config(variants) if takes_variants else get_config()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None
    if not isinstance(given, ConfigDict):
        raise InputError(f"{path}: get_config must return a ConfigDict, not {type(given).__name__}.")
    return given, "" if takes_variants else variants


def is_sweep(given: ConfigDict) -> bool:
    return "tables" in given or "variants" in given


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def fields(config: ConfigDict) -> dict[str, Any]:
    """Values by dotted name."""
    return dict(flatten(config.to_dict()))


def from_fields(values: Mapping[str, Any], where: str) -> ConfigDict:
    config = defaults()
    known = fields(config)
    for field, value in values.items():
        _check_known(field, known, where)
        try:
            config.update_from_flattened_dict({field: _tuples(value)})
        except TypeError as error:
            raise InputError(f"{where}, {field}: {error}") from None
    return config


def from_stored(values: Mapping[str, Any], where: str) -> ConfigDict:
    return from_fields(later_fields.completed(values), where)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


def _check_known(field: str, known: Mapping[str, Any], where: str) -> None:
    if field not in known:
        raise InputError(f"{where}: there is no config field {field!r}.{suggestion(field, known)}")


def _override(config: ConfigDict, overrides: Sequence[str]) -> None:
    for flag in overrides:
        if flag.startswith(("--config.", "--noconfig.")):
            _check_known(flag.partition("=")[0].partition(".")[2], fields(config), flag)
    argv = ["dbiased", *overrides]
    values = flags.FlagValues()
    config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
    try:
        if unknown := values(argv)[1:]:
            raise InputError(f"unexpected argument {unknown[0]!r}.")
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise InputError(str(error)) from None
