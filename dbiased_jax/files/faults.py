"""Collects what is wrong with an input, so that the user learns of several faults in one go."""

from typing import Self

from dbiased_jax.core.errors import InputError

MAX_FAULTS = 8


class Faults:
    """Raises one InputError at the end of its `with` block, or as soon as it holds MAX_FAULTS."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def __len__(self) -> int:
        return len(self.messages)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not self.messages:
            return
        if error is None:
            raise self._error()
        if isinstance(error, InputError) and len(self) < MAX_FAULTS:
            # A fault that ended the reading must not hide the ones before it.
            self.messages.append(str(error))
            raise self._error() from None

    def add(self, where: str, problem: str) -> None:
        self.messages.append(f"{where}: {problem}")
        if len(self) == MAX_FAULTS:
            raise self._error()

    def _error(self) -> InputError:
        if len(self) == 1:
            return InputError(self.messages[0])
        heading = f"the first {len(self)} faults:" if len(self) == MAX_FAULTS else f"{len(self)} faults:"
        return InputError("\n  ".join([heading, *self.messages]))
