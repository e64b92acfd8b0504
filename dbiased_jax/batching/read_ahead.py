"""Overlaps the making of batches with their use."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def map_ahead(
    work: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], ahead: int = 1
) -> Iterator[Result]:
    """Like `itertools.starmap`, but one thread works on the next jobs while the caller has this result."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        pending: collections.deque[Future[Result]] = collections.deque()
        for job in jobs:
            pending.append(worker.submit(work, *job))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
