"""The libraries of the extra `video`, which are imported only once they are needed."""

import importlib
from typing import Any, Literal

from dbiased_jax.core.errors import InputError


def load(name: Literal["av", "norfair"]) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"video needs the extra `video` ({error}). Run `pip install av norfair-enough`, "
            "or in a checkout `pip install '.[video]'`."
        ) from None
