"""`python -m benchmarks.sweep_archives SWEEP NAME` stores a sweep's results in `benchmarks/results/`."""

import argparse
import io
import tarfile
import tempfile
from pathlib import Path

from dbiased_jax.formats.sweep_layout import LAYOUT_FILE
from dbiased_jax.metrics.results import FILES
from dbiased_jax.reports.collection import Collection, collect

FOLDER = Path(__file__).parent / "results"


def pack(sweep: Path, name: str, folder: Path = FOLDER) -> Path:
    """Only what `report` reads, without dates or owners, so that equal results give equal bytes."""
    collect([sweep])  # Refuses a damaged sweep before it replaces an archive.
    paths = [sweep / LAYOUT_FILE, *(path for file in FILES for path in sweep.glob(f"*/seed-*/{file}"))]
    target = folder / f"{name}.tar.xz"
    with tarfile.open(target, "w:xz") as archive:
        for member in sorted(path.relative_to(sweep).as_posix() for path in paths):
            content, entry = (sweep / member).read_bytes(), tarfile.TarInfo(f"{name}/{member}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return target


def unpack(name: str, folder: Path) -> Path:
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def read(name: str) -> Collection:
    with tempfile.TemporaryDirectory() as folder:
        return collect([unpack(name, Path(folder))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the --workdir of a finished sweep")
    parser.add_argument("name", help="that of the archive, such as vrd")
    print(pack(**vars(parser.parse_args())))
