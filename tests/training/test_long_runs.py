"""Real processes that are killed, run out of room, or work as two hosts. Each must match an unbroken run."""

import json
import shutil
import signal
import socket

import jax
import numpy as np
import pytest

from dbiased_jax.runs.checkpoints import Checkpoints
from tests.builders import flags_of
from tests.training.children import Moment, alone, on_two_hosts

TINY = {
    "model__encoder": "sg",
    "model__dropout": 0.1,
    "optimizer__name": "sgd",  # Adam blows rounding up wherever the true gradient is zero.
    "train__steps": 30,
    "train__validate_every": 10,
    "train__checkpoint_every": 5,
    "train__batch_size": 6,
}
SAVED = [("latest", "variables"), ("latest", "optimizer"), ("best", "variables")]


@pytest.fixture(scope="module")
def training(scenes):
    def arguments(workdir, **fields):
        places = ["--workdir", workdir, "--data", scenes.folder]
        return ["train", "--config", "quickstart", *places, *flags_of(**TINY | fields)]

    return arguments


@pytest.fixture(scope="module")
def unbroken(training, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken") / "run"
    ending = alone(*training(workdir))
    assert ending.status == 0, ending.err
    return workdir, ending


def results_of(workdir):
    record = json.loads((workdir / "metrics.json").read_text())
    del record["history"]["steps_per_second"]
    return record


def weights_of(workdir):
    return [Checkpoints(workdir, series).restore(item) for series, item in SAVED]


def assert_finishes_as(reference, arguments, workdir):
    ending = alone(*arguments)
    assert ending.status == 0 and "Traceback" not in ending.err, ending.err
    np.testing.assert_equal(weights_of(workdir), weights_of(reference))
    assert results_of(workdir) == results_of(reference)


def assert_same_within_rounding(workdir, reference):
    ours, theirs = (
        jax.tree.leaves(Checkpoints(run, "latest").restore("variables")) for run in (workdir, reference)
    )
    print("largest difference", max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True) if a.size))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def was_saving(ending, workdir):
    """Whether the process has left a scratch folder of its own behind."""
    return any(path.endswith("/.partial") and (workdir / path).exists() for path in ending.seen("os.mkdir"))


def test_a_run_on_one_machine_makes_no_network_call(unbroken):
    assert "batch" in unbroken[1].events and not unbroken[1].seen("network")


def test_kills_in_and_between_saves_and_a_full_disk_lose_nothing(training, unbroken, tmp_path):
    def attempt(*moment):
        ending = alone(*training(tmp_path), moment=Moment(*moment))
        return ending, (Checkpoints(tmp_path, "latest").step, Checkpoints(tmp_path, "best").step)

    ending, saved = attempt("write .*SHA256SUMS")
    assert (ending.status, saved) == (-signal.SIGKILL, (None, None)) and was_saving(ending, tmp_path)
    ending, saved = attempt("os.rename .* ./checkpoints/latest/10")
    assert (ending.status, saved) == (-signal.SIGKILL, (5, 10))

    ending, saved = attempt("batch", 7, "fill the disk")
    assert (ending.status, saved) == (1, (10, 10))
    warning, refusal = ending.err.splitlines()[-2:]
    assert "tfevents" in warning and "File too large" in warning and "Traceback" not in ending.err
    assert "cannot write the checkpoint of step 15" in refusal and "File too large" in refusal

    ending, saved = attempt("log Testing")
    assert (ending.status, saved[0]) == (-signal.SIGKILL, 30) and not (tmp_path / "metrics.json").exists()
    assert_finishes_as(unbroken[0], training(tmp_path), tmp_path)


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(training, unbroken, tmp_path):
    random, kills, during_saves = np.random.default_rng(0), 0, 0
    kinds = [
        ("^(write|os.rename) ./[^c]", 6, 0),  # The run's own files.
        ("^batch", 14, 0.02),
        ("^os.mkdir .*partial$", 4, 0.03),  # While Orbax writes.
        ("^(write|os.rename|shutil.rmtree) ./checkpoints", 40, 0),
        ("^log ", 5, 0.3),
    ]
    for chain in range(10):
        workdir = tmp_path / str(chain)
        for kind in random.permutation(len(kinds)):
            event, last, delay = kinds[kind]
            moment = Moment(event, int(random.integers(last)) + 1, delay=random.uniform(0, delay))
            ending = alone(*training(workdir), moment=moment)
            assert ending.status in (0, -signal.SIGKILL), ending.err
            if ending.status:
                kills, during_saves = kills + 1, during_saves + was_saving(ending, workdir)
                print(
                    chain, ending.events[-1], Checkpoints(workdir, "latest").step, was_saving(ending, workdir)
                )
        assert_finishes_as(unbroken[0], training(workdir), workdir)
        if kills >= 20 and during_saves >= 5:
            return
    pytest.fail(f"only {kills} kills, {during_saves} of them during a save")


@pytest.mark.parametrize("folder", [".", pytest.param("checkpoints/latest", marks=pytest.mark.slow)])
def test_a_read_only_folder_is_named_and_left_alone(training, unbroken, tmp_path, folder):
    workdir = shutil.copytree(unbroken[0], tmp_path / "run")
    for path in [workdir / folder, *(workdir / folder).rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)
    ending = alone(*training(workdir, train__steps=35), privileged=False)
    assert ending.status == 1 and "Traceback" not in ending.err
    assert "cannot write" in ending.err and f"{workdir / folder}: Permission denied" in ending.err
    np.testing.assert_equal(weights_of(workdir), weights_of(unbroken[0]))


@pytest.mark.slow
def test_two_hosts_stop_together_and_their_run_goes_on_alone(training, unbroken, tmp_path):
    writer, other = on_two_hosts(*training(tmp_path), moments=[None, Moment("batch", 17, "terminate")])
    assert (writer.status, other.status) == (130, 130), writer.err + other.err
    assert Checkpoints(tmp_path, "latest").step == 20
    assert "Stopped by a signal at step 20" in writer.err and "validation" not in other.err
    assert writer.out == other.out == ""
    assert not [event for event in other.events if event.startswith(("write", "os.", "shutil"))]
    assert writer.seen("network") == other.seen("network") == {"127.0.0.1", socket.gethostname()}

    assert alone(*training(tmp_path)).status == 0
    assert_same_within_rounding(tmp_path, unbroken[0])


def test_two_hosts_count_each_image_once(unbroken, tmp_path):
    writer, other = on_two_hosts("evaluate", "--workdir", unbroken[0], "--json", tmp_path / "scores.json")
    assert (writer.status, other.status) == (0, 0), writer.err + other.err
    assert "Mean" in writer.out and other.out == ""
    scores, expected = json.loads((tmp_path / "scores.json").read_text()), results_of(unbroken[0])
    assert (scores["images"], scores["metrics"]) == (expected["images"], expected["metrics"])


def test_the_writers_refusal_ends_both_hosts(training, tmp_path):
    (tmp_path / "weights.npz").touch()
    for ending in on_two_hosts(*training(tmp_path)):
        assert ending.status == 1
        [line] = ending.err.splitlines()
        assert "holds weights.npz, but no run to resume" in line


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["seed: 0 on host 0, 1 on host 1", "must share the run folder", "is damaged"]
)
def test_a_fault_of_one_host_ends_both(training, scenes, tmp_path, fault):
    data = shutil.copytree(scenes.folder, tmp_path / "set")
    for path in data.glob("*-train.tfrecord*"):
        path.write_bytes(path.read_bytes()[::-1])
    sound = ["--data", scenes.folder]
    extra = {
        "s": [*sound, "--config.seed=1"],
        "m": [*sound, "--workdir", tmp_path / "other"],
        "i": ["--data", data],
    }[fault[0]]
    shared = [each for each in training(tmp_path / "run") if each not in sound]
    for ending in on_two_hosts(*shared, extra=[sound, extra]):
        assert ending.status == 1 and fault in ending.err and "Traceback" not in ending.err, ending.err


@pytest.mark.slow
def test_two_hosts_survive_kills_and_match_one_device(training, tmp_path):
    def arguments(name):
        return training(tmp_path / name, model__dropout=0)

    assert alone(*arguments("one"), devices=1).status == 0
    for moments, saved in [([None, Moment("batch", 8)], 5), ([Moment("batch", 8), None], 10)]:
        for ending in on_two_hosts(*arguments("two"), moments=moments):
            assert ending.status and "Traceback" not in ending.err, ending.err
        assert Checkpoints(tmp_path / "two", "latest").step == saved
    writer, other = on_two_hosts(*arguments("two"))
    assert (writer.status, other.status, other.out, other.err.count("Step")) == (0, 0, "", 0), writer.err
    assert_same_within_rounding(tmp_path / "two", tmp_path / "one")

    ending = alone("evaluate", "--workdir", tmp_path / "two", "--json", tmp_path / "scores.json", devices=1)
    assert ending.status == 0
    assert (
        json.loads((tmp_path / "scores.json").read_text())["metrics"]
        == results_of(tmp_path / "two")["metrics"]
    )
