"""Tables of named parts, such as encoders and methods, to which a user's own file can add."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from dbiased_jax.core.errors import InputError

Part = TypeVar("Part")
Registered = TypeVar("Registered")


class Registry(Mapping[str, Part]):
    """The modules of the package `built_in` are imported on first use, so a new part is one new file."""

    def __init__(self, kind: str, built_in: str) -> None:
        self.kind, self._package = kind, built_in
        self._parts: dict[str, Any] = {}
        self._is_loaded = False

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A decorator. A plug-in may register its name again, as its file is run at each use."""

        def enter(part: Registered) -> Registered:
            if not self._is_ours(part) and name in self and self.is_built_in(name):
                raise InputError(f"{name!r} is a built-in {self.kind}. Register yours under another name.")
            self._parts[name] = part
            return part

        return enter

    def is_built_in(self, name: str) -> bool:
        return self._is_ours(self[name])

    def __getitem__(self, name: str) -> Part:
        if name not in self:
            raise InputError(
                f"there is no {self.kind} {name!r}. Choose from {', '.join(self)}, "
                "or name the file that registers it with --plugin."
            )
        return self._parts[name]

    def __contains__(self, name: object) -> bool:
        return name in self._loaded()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._loaded()))

    def __len__(self) -> int:
        return len(self._loaded())

    def _is_ours(self, part: object) -> bool:
        return part.__module__.startswith(f"{self._package}.")

    def _loaded(self) -> dict[str, Any]:
        if not self._is_loaded:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._is_loaded = True
        return self._parts
