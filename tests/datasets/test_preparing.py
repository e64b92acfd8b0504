"""Preparing in shards, and through kills, full disks and damage."""

import contextlib
import dataclasses
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.shards import Shard
from dbiased_jax.datasets import generated
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.files import array_files
from dbiased_jax.prepare import record_files, writer
from tests.builders import command, write_lines
from tests.datasets.test_store import LINES

IMAGES = 30


class Scenes(generated.GeneratedScenes):
    """Notes the images that it is asked for, and calls `before` ahead of each."""

    version = b""

    def __init__(self, before=lambda asked: None):
        super().__init__(IMAGES)
        self.asked, self.before = [], before

    def features(self, graphs):
        for graph, features in zip(graphs, super().features(graphs), strict=True):
            self.before(len(self.asked))
            self.asked.append(graph.id)
            yield features

    def stamp(self, graph):
        return self.version

    def write(self, folder, *shard, **options):
        return writer.write(self.graph_set, folder, self, shard=Shard(*shard or (0, 1)), **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def staging_of(folder):
    return folder.with_name(f"{folder.name}.dbiased-partial")


@pytest.fixture(scope="module", autouse=True)
def short_parts():
    """Gives 6 parts for training, 1 for validation and 2 for testing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_files, "IMAGES_PER_FEATURE_PART", 4)
        yield


@pytest.fixture(scope="module")
def unbroken(short_parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "set"
    Scenes().write(folder)
    return contents(folder)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "set"


def test_the_fingerprint_of_a_source_never_changes(tmp_path, out):
    assert command("prepare", write_lines(tmp_path / "labels.jsonl", LINES), "--out", out) == 0
    assert (
        PreparedSet(out).description.fingerprint
        == "5195e4d032fb68b6c5b13d7fced70ba75b8ede2b9748d7b3d8ec2984f2956aa3"
    )


@pytest.mark.parametrize("total", [2, 5, 12])
def test_shards_in_any_order_give_the_same_files(unbroken, out, total):
    source, order = Scenes(), random.Random(0).sample(range(total), total)
    assert [source.write(out, number, total) for number in order] == [False] * (total - 1) + [True]
    assert contents(out) == unbroken
    assert len(source.asked) == IMAGES
    assert list(out.parent.iterdir()) == [out]


def test_missing_shards_are_named(tmp_path, out, capsys):
    source = write_lines(tmp_path / "labels.jsonl", LINES)
    for number in (0, 2, 6):
        assert command("prepare", source, "--out", out, "--shard", f"{number}/8") == 0
    assert "Shards still missing, of 8: 1,3-5,7." in capsys.readouterr().err
    with pytest.raises(InputError, match=r"not fully prepared yet\. Shards still missing, of 8: 1,3-5,7"):
        PreparedSet(out)


@pytest.mark.parametrize("text", ["3/3", "0/0", "-1/2", "1", "a/b"])
def test_impossible_shards_are_refused(capsys, text):
    with pytest.raises(SystemExit):
        command("prepare", "labels.jsonl", f"--shard={text}")
    assert "from 0 to N - 1" in capsys.readouterr().err


def test_shards_that_differ_are_refused(unbroken, out):
    source = Scenes()
    source.write(out, 0, 2)
    graph_set, (first, *rest) = source.graph_set, source.graph_set.graphs
    moved = dataclasses.replace(first, boxes=first.boxes + 1)
    renamed = dataclasses.replace(graph_set.vocabulary, objects=graph_set.vocabulary.objects[::-1])
    for changes, message in [
        ({"graphs": [moved, *rest]}, ": other annotations."),
        ({"vocabulary": renamed}, ": other vocabulary."),
        ({"protocol": "open-images"}, "protocol vg there, open-images here"),
    ]:
        for shard in (Shard(1, 2), writer.WHOLE):
            with pytest.raises(InputError, match=message):
                writer.write(dataclasses.replace(graph_set, **changes), out, source, shard=shard)
    with pytest.raises(InputError, match="shards 2 there, 3 here"):
        source.write(out, 1, 3)
    other = Scenes()
    other.origin = FeatureOrigin({"short_side": 800})
    with pytest.raises(InputError, match=r"detector None there, .*800"):
        other.write(out, 1, 2)

    assert source.write(out, 1, 2)
    assert (contents(out), len(source.asked)) == (unbroken, IMAGES)


def test_shards_of_other_feature_files_are_not_joined(unbroken, out):
    source = Scenes()
    source.write(out, 1, 3)
    source.version = b"newer"
    source.write(out, 0, 3)
    with pytest.raises(InputError, match=r"Run these again, of 3: 1\."):
        source.write(out, 2, 3)
    assert not out.exists()
    assert source.write(out, 1, 3)
    assert contents(out) == unbroken


def test_shards_of_other_widths_are_not_joined(out):
    class Narrow(Scenes):
        def features(self, graphs):
            for each in super().features(graphs):
                yield dataclasses.replace(each, box_features=each.box_features[:, :5])

    Scenes().write(out, 0, 2)
    with pytest.raises(InputError, match=r"box_features: rows of shape \(5,\) here, but .*\(24,\)"):
        Narrow().write(out, 1, 2)


def test_a_run_without_shards_finishes_their_work(unbroken, out):
    source = Scenes()
    source.write(out, 1, 3)
    assert source.write(out)
    assert (contents(out), len(source.asked)) == (unbroken, IMAGES)


@pytest.mark.parametrize(("running", "second"), [((), ()), ((), (1, 2)), ((1, 2), (1, 2)), ((1, 2), ())])
def test_a_second_writer_of_the_same_records_is_refused(unbroken, out, running, second):
    def intrude(asked):
        if asked == 5:
            with pytest.raises(InputError, match="another process is writing"):
                Scenes().write(out, *second)

    source = Scenes(intrude)
    assert source.write(out, *running) or source.write(out, 0, 2)
    assert contents(out) == unbroken


def test_a_shard_may_start_and_finish_while_another_works(unbroken, out):
    assert Scenes(lambda asked: asked == 5 and Scenes().write(out, 1, 2)).write(out, 0, 2)
    assert contents(out) == unbroken


def interrupt_at(count):
    def before(asked):
        if asked == count:
            raise KeyboardInterrupt

    return before


def test_an_interruption_loses_only_the_unfinished_record_file(unbroken, out):
    asked = []
    for count in (6, 1, 0, 15):
        source = Scenes(interrupt_at(count))
        with pytest.raises(KeyboardInterrupt):
            source.write(out)
        asked += source.asked
        with pytest.raises(InputError, match="not fully prepared"):
            PreparedSet(out)
    source = Scenes()
    source.write(out)
    assert (contents(out), len(asked + source.asked)) == (unbroken, IMAGES + 2 + 1 + 0 + 3)


def test_records_of_changed_files_are_not_taken_up(out):
    with pytest.raises(KeyboardInterrupt):
        Scenes(interrupt_at(6)).write(out)
    source = Scenes()
    source.version = b"newer"
    source.write(out)
    assert len(source.asked) == IMAGES


def test_sigterm_stops_the_command_as_ctrl_c_does(tmp_path, out, monkeypatch, capsys):
    source, handler = write_lines(tmp_path / "labels.jsonl", LINES), signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: signal.raise_signal(signal.SIGTERM))
        for verb in ("convert", "prepare"):
            assert command(verb, source, "--out", out) == 130
    assert sorted(tmp_path.iterdir()) == [source, staging_of(out)]
    assert signal.getsignal(signal.SIGTERM) == handler
    assert command("prepare", source, "--out", out) == 0


@pytest.mark.parametrize("pattern", ["*00001-of-00006.json", "*00001-of-00006.npz", "set/*00001-of-00006"])
def test_damaged_work_is_done_again(unbroken, out, pattern):
    with pytest.raises(KeyboardInterrupt):
        Scenes(interrupt_at(10)).write(out)
    [path] = staging_of(out).glob(pattern)
    path.write_bytes(path.read_bytes()[:-30])
    Scenes().write(out)
    assert contents(out) == unbroken


def test_a_stop_at_any_rename_keeps_the_users_files_and_resumes(unbroken, tmp_path, monkeypatch):
    """While an older set is replaced. A copy of the folders at that moment is what a kill would leave."""
    live, copies = tmp_path / "live", []
    writer.write(generated.GeneratedScenes(10).graph_set, live / "set")
    for name in ("notes.txt", "index-of-mine.txt"):
        (live / "set" / name).write_text("mine")

    def copying(function):
        def call(*arguments, **options):
            function(*arguments, **options)
            copies.append(shutil.copytree(live, tmp_path / str(len(copies))))

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", copying(os.rename))
        Scenes().write(live / "set", overwrite=True)
    assert len(copies) == 4
    with pytest.raises(InputError, match="already holds"):
        Scenes().write(copies[-1] / "set")
    for copy in copies[:-1]:
        Scenes().write(copy / "set", overwrite=True)
    for copy in copies:
        assert contents(copy / "set") == unbroken | {"notes.txt": b"mine", "index-of-mine.txt": b"mine"}
        assert list(copy.iterdir()) == [copy / "set"]


# Forks, so that TensorFlow is imported once. Each child is killed at a random call into compiled code.
KILLED_PROGRAM = """
import os, random, signal, sys
from pathlib import Path
from dbiased_jax.datasets import generated
from dbiased_jax.prepare import record_files, writer
from dbiased_jax.runtime import tensorflow_import
from dbiased_jax.core.shards import Shard

tensorflow_import.tensorflow_datasets().folder_dataset.write_metadata
record_files.IMAGES_PER_FEATURE_PART = 4
root, images, sets = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
source, draws, kills = generated.GeneratedScenes(images), random.Random(0), 0

def start(out, shard, calls):
    def count(frame, event, function):
        nonlocal calls
        if event == "c_return" and function.__name__ in ("replace", "rename", "unlink", "fsync", "tobytes"):
            calls -= 1
            if not calls:
                os.kill(os.getpid(), signal.SIGKILL)

    if child := os.fork():
        return child
    sys.setprofile(count)
    writer.write(source.graph_set, out, source, shard=shard)
    os._exit(0)

for number in range(sets):
    total = 1 + 2 * (number % 2)
    out, left = root / str(number), [Shard(index, total) for index in range(total)]
    while left and not out.exists():
        children = [start(out, shard, draws.randint(1, 900 // total)) for shard in left]
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        assert set(statuses) <= {0, -signal.SIGKILL} or out.exists(), statuses
        left = [shard for shard, status in zip(left, statuses) if status]
        kills += len(left)
print(kills)
"""


@pytest.mark.parametrize("sets", [2, pytest.param(12, marks=pytest.mark.slow)])
def test_killed_processes_alone_or_side_by_side_end_with_the_same_set(unbroken, tmp_path, sets):
    program = [sys.executable, "-c", KILLED_PROGRAM, tmp_path, str(IMAGES), str(sets)]
    finished = subprocess.run(
        program, capture_output=True, text=True, timeout=600, cwd=Path(__file__).parents[2]
    )
    assert finished.returncode == 0, finished.stderr
    assert int(finished.stdout) >= 2 * sets
    for number in range(sets):
        assert contents(tmp_path / str(number)) == unbroken


@contextlib.contextmanager
def files_of_at_most(size):
    """Writes then fail in the kernel, as on a full disk. Python ignores the signal that comes with it."""
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize("size", [0, 1000, 15_000])
def test_a_full_disk_keeps_the_old_set_and_resumes(unbroken, out, size):
    writer.write(generated.GeneratedScenes(10).graph_set, out)
    old, source = contents(out), Scenes()
    with pytest.raises(InputError, match=r"cannot prepare .*File too large.*resumes"), files_of_at_most(size):
        source.write(out, overwrite=True)
    assert contents(out) == old
    source.write(out, overwrite=True)
    assert contents(out) == unbroken


def test_a_full_disk_keeps_the_files_that_convert_would_replace(tmp_path, capsys):
    source = write_lines(tmp_path / "labels.jsonl", LINES)
    for name in ("lines", "names"):
        (tmp_path / name).write_text("old")
    before = contents(tmp_path)
    outputs = "--out", tmp_path / "lines", "--save-vocabulary", tmp_path / "names"
    with files_of_at_most(200):
        status = command("convert", source, *outputs, "--overwrite")
    assert (status, contents(tmp_path)) == (1, before)
    assert f"File too large: '{tmp_path / 'lines'}'" in capsys.readouterr().err


@pytest.mark.parametrize("verb", ["prepare", "convert"])
def test_a_read_only_folder_is_named(unbroken, verb, capsys):
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, its parents are open to all.
        folder, user = Path(name), os.geteuid()
        source = write_lines(folder / "labels.jsonl", LINES)
        assert command("convert", source) == 0
        folder.chmod(0o555)
        os.seteuid(user or 65534)  # Root may write anywhere.
        try:
            status = command(verb, source, "--out", folder / "out")
        finally:
            os.seteuid(user)
        assert (status, list(folder.iterdir())) == (1, [source])
    error = capsys.readouterr().err
    assert "Permission denied" in error and str(folder / "out") in error


@pytest.fixture
def whole(unbroken, out):
    """Not from `scenes`, which other modules share, and which must not be made of short parts."""
    out.mkdir()
    for name, content in unbroken.items():
        (out / name).write_bytes(content)
    return out


def rewrite(path, **changes):
    array_files.save(path, array_files.load(path) | changes)


@pytest.mark.parametrize("name", ["index-train.npz", "statistics-train.npz"])
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_bytes(path.read_bytes()[:90] + b"flip" + path.read_bytes()[94:]),
        lambda path: rewrite(path, other=np.ones(1)),
        lambda path: rewrite(path, **{key: values[1:] for key, values in array_files.load(path).items()}),
        lambda path: rewrite(path, **{key: values + 99 for key, values in array_files.load(path).items()}),
    ],
)
def test_damaged_indexes_and_statistics_are_named(whole, name, damage):
    damage(whole / name)
    with pytest.raises(InputError, match=f"{name} is damaged: .*prepare the set again"):
        PreparedSet(whole).index(["train"])
        PreparedSet(whole).statistics(["train"])


@pytest.mark.parametrize("count", [np.nan, -1.0])
def test_impossible_counts_are_named(whole, count):
    path = whole / "statistics-train.npz"
    rewrite(path, predicate_counts=np.full_like(array_files.load(path)["predicate_counts"], count))
    with pytest.raises(InputError, match="is damaged: predicate_counts"):
        PreparedSet(whole).statistics(["train"])


def test_a_vocabulary_that_lost_names_is_noticed(whole):
    path = whole / "vocabulary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"objects": ["one"]}))
    with pytest.raises(InputError, match=r"does not fit vocabulary\.json"):
        PreparedSet(whole).statistics(["train"])
