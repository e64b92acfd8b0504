"""One job's place in a job array."""

from typing import NamedTuple


class Shard(NamedTuple):
    number: int
    """From 0."""
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def owns(self, position: int) -> bool:
        """Work is dealt out in turn, so that slow and quick stretches spread over all jobs."""
        return position % self.total == self.number
