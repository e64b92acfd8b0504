"""`sweep`: which runs it trains, skips and refuses."""

import json
import shutil
import signal

import pytest

from dbiased_jax.cli.main import main
from dbiased_jax.config.sweeps import Sweep
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.shards import Shard
from dbiased_jax.formats.sweep_layout import Layout
from dbiased_jax.metrics import results
from dbiased_jax.training import sweep as sweeping
from dbiased_jax.training.stopping import StopRequest

pytestmark = pytest.mark.usefixtures("quick_compilation")

TINY = ["--config.train.steps=4", "--config.data.train_on_validation=true"]


def write(path, **fields):
    path.write_text(f"from ml_collections import ConfigDict\ndef get_config(): return ConfigDict({fields!r})")
    return str(path)


def command(folder, scenes, *flags, **fields):
    fields = {"base": "quickstart:transformer", "seeds": (3,), "variants": ("cogtree", "plain"), **fields}
    config = write(folder / "mine.py", **fields)
    places = ["--workdir", str(folder / "runs"), "--data", str(scenes.folder)]
    return main(["sweep", "--config", config, *places, *TINY, *flags])


@pytest.fixture(scope="module")
def swept(scenes, tmp_path_factory, quick_compilation):
    folder = tmp_path_factory.mktemp("sweep")
    assert command(folder, scenes) == 0
    return folder / "runs"


@pytest.fixture
def elsewhere(swept, tmp_path):
    """Another machine, which has only the small files."""
    for run in swept.glob("*/seed-*"):
        (target := tmp_path / "runs" / run.relative_to(swept)).mkdir(parents=True)
        for name in results.FILES:
            shutil.copy(run / name, target)
    return tmp_path


@pytest.fixture
def trained(monkeypatch, swept):
    """Stands in for training, and lists what it was asked for. The variant `if` fails."""
    calls = []

    def train(request, folder, data):
        config = request.config
        calls.append((config, folder))
        if config.loss.weighting == "if":
            raise RuntimeError("out of memory")
        return results.Results.read(swept / "plain/seed-3").scores

    monkeypatch.setattr(sweeping, "train", train)
    return calls


def test_a_cogtree_row_builds_on_its_plain_run(swept):
    config = json.loads((swept / "cogtree/seed-3/run.json").read_text())["config"]
    assert (config["seed"], config["model.encoder"]) == (3, "transformer")
    assert config["loss.cogtree_run"] == "../../plain/seed-3"
    [table] = Layout.read(swept).tables
    assert [(row.label, row.baseline) for row in table.rows] == [("cogtree", None), ("plain", "cogtree")]


def test_results_alone_are_enough_to_skip_a_run(elsewhere, scenes, trained, capsys):
    assert command(elsewhere, scenes) == 0
    assert not trained
    mean = results.Results.read(elsewhere / "runs/plain/seed-3").scores.metrics["Mean"]
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("plain/seed-3")]
    assert line.endswith(f"{mean:.2f}")


def test_a_failure_stops_no_other_run(elsewhere, scenes, trained, capsys):
    assert command(elsewhere, scenes, variants=("if", "plain", "ief,loss.kl_weight=2")) == 1
    assert [(config.loss.weighting, config.loss.kl_weight) for config, _ in trained] == [
        ("if", 0.5),
        ("ief", 2),
    ]
    output = capsys.readouterr()
    assert "1 of 3 runs failed" in output.err and "out of memory" in output.err
    assert "ief-loss.kl_weight=2/seed-3" in output.out


def test_results_of_another_config_or_data_set_are_not_taken_for_this_one(elsewhere, scenes, trained, capsys):
    assert command(elsewhere, scenes, "--config.model.hidden=8", variants=("plain",)) == 1
    assert "model.hidden: 32 there, 8 here" in capsys.readouterr().err
    manifest = elsewhere / "runs/plain/seed-3/run.json"
    manifest.write_text(manifest.read_text().replace(scenes.description.fingerprint, "0" * 64))
    assert command(elsewhere, scenes, variants=("plain",)) == 1
    assert "another data set" in capsys.readouterr().err
    assert not trained


def test_a_longer_run_is_not_finished(elsewhere, scenes, trained):
    command(elsewhere, scenes, "--config.train.steps=9", variants=("plain",))
    assert [config.train.steps for config, _ in trained] == [9]


def test_missing_weights_are_trained_again_without_touching_their_results(elsewhere, scenes, trained):
    shutil.rmtree(elsewhere / "runs/cogtree")
    assert command(elsewhere, scenes) == 0
    (plain, source), (cogtree, folder) = trained
    assert (plain.loss.method, cogtree.loss.cogtree_run) == ("single", str(source))
    assert source.is_relative_to(folder)


def test_a_mistake_in_any_row_is_refused_before_the_first_run(tmp_path, scenes, trained, capsys):
    assert command(tmp_path, scenes, variants=("plain", "loss.kl_wieght=1")) == 1
    assert "loss.kl_weight" in capsys.readouterr().err
    assert not trained and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"variants": ()}, "lists no runs"),
        ({"variants": "plain"}, "Expected `array`"),
        ({"variants": ("plain",), "seed": 1}, "unknown field `seed`"),
        ({"variants": ("plain",), "seeds": ()}, "at least one row and one seed"),
        ({"variants": ("plain", "plain")}, "another row has this label"),
        ({"variants": ("seed=4",)}, "sets a seed"),
        ({"variants": ("data.path=a/b", "data.path=a_b")}, "share the folder"),
        ({"variants": ({"variants": "if", "baseline": "nobody"},)}, "no other row"),
    ],
)
def test_a_bad_sweep_config_is_explained(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        Sweep.load(write(tmp_path / "bad.py", **fields))


@pytest.mark.parametrize("total", [1, 3, 7])
def test_shards_share_out_every_run_once_and_keep_cogtree_behind_its_source(tmp_path, total):
    sweep = Sweep.load(write(tmp_path / "mine.py", variants=("if", "cogtree,isf", "plain", "sg,cogtree")))
    shards = [sweeping._jobs(sweep, tmp_path, (), Shard(number, total)) for number in range(total)]
    everything = sweeping._jobs(sweep, tmp_path, (), None)
    assert sorted(everything.index(job) for jobs in shards for job in jobs) == list(range(18))
    for jobs in shards:
        assert all(job.earlier[1] in jobs[:place] for place, job in enumerate(jobs) if job.earlier)
    assert {job.earlier[1].config.loss.weighting for job in everything if job.earlier} == {"none"}


@pytest.mark.parametrize("deferred", [False, True])
def test_sigterm_stops_the_sweep_and_not_only_its_run(tmp_path, scenes, monkeypatch, deferred):
    started = []

    def train(config, folder, data):
        started.append(folder)
        with StopRequest() as stop:
            if deferred:
                signal.raise_signal(signal.SIGTERM)
        if stop.is_made():
            raise KeyboardInterrupt
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(sweeping, "train", train)
    assert command(tmp_path, scenes, seeds=(3, 4)) == 130
    assert len(started) == 1


def test_a_signal_stops_the_sweep_even_if_the_run_then_fails(elsewhere, scenes, monkeypatch, capsys):
    def train(config, folder, data):
        with StopRequest():
            signal.raise_signal(signal.SIGINT)
            raise InputError(f"{folder.parent.name} has a full disk")

    monkeypatch.setattr(sweeping, "train", train)
    assert command(elsewhere, scenes, variants=("if", "ief")) == 130
    errors = capsys.readouterr().err
    assert "if has a full disk" in errors and "ief has" not in errors
