"""The folder in which a prepared set grows, and through which the shards of a job array agree."""

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock
import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.shards import Shard
from dbiased_jax.files import manifests
from dbiased_jax.files.locks import sole_writer


@dataclasses.dataclass(frozen=True)
class ShardAgreement:
    """What all shards of one set must have in common."""

    shards: int
    images: dict[str, int]
    annotations: str
    """A digest, as is `vocabulary`."""
    vocabulary: str
    protocol: str
    caveats: tuple[str, ...]
    has_features: bool
    origin: FeatureOrigin

    def differences(self, earlier: "ShardAgreement") -> list[str]:
        ours, theirs = (
            {**fields.pop("origin"), **fields} for fields in map(msgspec.to_builtins, (self, earlier))
        )
        return [
            f"other {field}"
            if field in ("annotations", "vocabulary", "classes", "caveats")
            else f"{field} {theirs[field]} there, {ours[field]} here"
            for field in ours
            if ours[field] != theirs[field]
        ]


class Staging:
    """It lies beside the destination, so that the whole set moves into place with one rename."""

    def __init__(self, destination: Path) -> None:
        self.destination = destination.resolve()
        self.folder = self.destination.parent / f"{self.destination.name}.dbiased-partial"
        self.set_folder = self.folder / "set"
        self._agreement_path = self.folder / "recipe.json"

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """Shards start, finish and join one at a time. The methods that change the folder need this lock."""
        self.set_folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.folder / ".turn")

    def start(self, shard: Shard, agreement: ShardAgreement) -> contextlib.AbstractContextManager[None]:
        """Gives the shard's own lock, to hold while it writes."""
        earlier = self._agreement()
        if agreement != earlier:
            if earlier and earlier.shards > 1:
                # A run without shards may finish their work.
                compared = (
                    dataclasses.replace(agreement, shards=earlier.shards) if shard.total == 1 else agreement
                )
                if differences := compared.differences(earlier):
                    raise InputError(
                        f"{self.folder} holds shards of another source or other options: "
                        f"{'; '.join(differences)}. Give all shards the same command, "
                        "or delete that folder to start again."
                    )
            for folder in self.folder.glob("shard-*"):
                with sole_writer(folder):
                    (folder / "finished").unlink(missing_ok=True)
            manifests.write(self._agreement_path, agreement)
        self._shard_folder(shard.number).mkdir(exist_ok=True)
        return sole_writer(self._shard_folder(shard.number))

    def mark(self, shard: Shard, *, finished: bool) -> None:
        marker = self._shard_folder(shard.number) / "finished"
        if finished:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)

    def missing_shards(self, total: int) -> list[int]:
        return [number for number in range(total) if not (self._shard_folder(number) / "finished").exists()]

    def what_is_left(self) -> str | None:
        """A sentence on how to finish the set, or None if none was begun."""
        if not self.set_folder.is_dir():
            return None
        agreement = self._agreement()
        if agreement and agreement.shards > 1 and (missing := self.missing_shards(agreement.shards)):
            return f"Shards still missing, of {agreement.shards}: {listing(missing)}."
        return "If no `dbiased prepare` is at work on it, run that command again."

    def remove(self) -> None:
        # On NFS, the files of locks that are held cannot be deleted.
        shutil.rmtree(self.folder, ignore_errors=True)

    def remove_if_spent(self) -> None:
        """A kill just after the set has moved into place leaves the rest behind."""
        if self._agreement_path.exists() and not self.set_folder.exists():
            self.remove()

    def _agreement(self) -> ShardAgreement | None:
        if not self._agreement_path.exists():
            return None
        try:
            return manifests.read(self._agreement_path, ShardAgreement)
        except InputError as error:
            raise InputError(f"{error} Or delete it, and prepare again; finished records are kept.") from None

    def _shard_folder(self, number: int) -> Path:
        return self.folder / f"shard-{number}"


def listing(numbers: Iterable[int]) -> str:
    """Such as "1,4-7", which Slurm's --array takes."""
    runs = (
        [number for _, number in run]
        for _, run in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
