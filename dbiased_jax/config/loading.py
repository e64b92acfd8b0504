"""Finds a config by name or path, and applies command-line overrides."""

import inspect
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags
from ml_collections import ConfigDict, config_flags

from dbiased_jax.config import checks
from dbiased_jax.config.defaults import defaults
from dbiased_jax.config.fields import SHARED_FIELDS
from dbiased_jax.config.values import change, flat
from dbiased_jax.config.variants import vary
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.plugins import load_plugin
from dbiased_jax.formats.names import suggestion

# A wheel carries the checkout's `configs/` inside the package.
_PACKAGED = Path(__file__).with_name("builtin")
BUILTIN = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "configs"
DEFAULT = "base"


class Request(NamedTuple):
    """A config, and how much of it the user has stated. Only that is compared with a run that resumes."""

    config: ConfigDict
    given: Collection[str]
    names_config: bool = True
    """Then the variants that it leaves out count too: `vrd` is not `vrd:plain`."""
    flagged: Collection[str] = ()

    @classmethod
    def whole(cls, config: ConfigDict) -> "Request":
        return cls(config, flat(config).keys())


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
    return request(name, overrides).config


def request(name: str | None, overrides: Sequence[str] = ()) -> Request:
    path, variants = locate(name or DEFAULT)
    stated, unapplied = run_file(path, variants)
    if is_sweep(stated):
        raise InputError(f"{path} lists the runs of a sweep. Give it to `dbiased sweep`.")
    config, in_file = defaults(), flat(stated)
    usual = flat(config)
    flagged = _override(vary(change(config, in_file, str(path)), unapplied), overrides)
    # A file that starts from `defaults()` holds every field, and states only those that it changes.
    listed = () if in_file.keys() >= SHARED_FIELDS.keys() else in_file
    given = {*listed, *flagged, *(field for field, value in flat(config).items() if value != usual[field])}
    checks.choose_decoding(config)
    checks.check(config)
    return Request(config, given, name is not None, flagged)


def run_file(path: Path, variants: str) -> tuple[ConfigDict, str]:
    """What the file's `get_config` gives, and the variants if it takes none. The file is code, and is run."""
    module = load_plugin(path)
    if not hasattr(module, "get_config"):
        raise InputError(f"{path} has no get_config(). Add one, or give the file to --plugin.")
    try:
        takes_variants = inspect.signature(module.get_config).parameters
        stated = module.get_config(variants) if takes_variants else module.get_config()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None
    if not isinstance(stated, ConfigDict):
        raise InputError(f"{path}: get_config must return a ConfigDict, not {type(stated).__name__}.")
    return stated, "" if takes_variants else variants


def is_sweep(stated: ConfigDict) -> bool:
    return "tables" in stated or "variants" in stated


def _override(config: ConfigDict, overrides: Sequence[str]) -> list[str]:
    """Gives the fields that the flags name."""
    known = flat(config)
    named = [match[1] for flag in overrides if (match := re.match(r"--(?:no)?config\.([^=]*)", flag))]
    if unknown := [name for name in named if name not in known]:
        raise InputError(f"there is no config field {unknown[0]!r}.{suggestion(unknown[0], known)}")
    argv, values = ["dbiased", *overrides], flags.FlagValues()
    config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
    try:
        if unexpected := values(argv)[1:]:
            raise InputError(f"unexpected argument {unexpected[0]!r}.")
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise InputError(str(error)) from None
    change(config, {name: config[name] for name in named})
    return named
