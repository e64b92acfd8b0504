"""The frontier, the automatic balance, a run's results, and evaluation in shares."""

import dataclasses
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dbiased_jax import InputError, Predictor
from dbiased_jax.datasets import generated, store
from dbiased_jax.formats import graph_lines
from dbiased_jax.inference.decoding import Decoding, resolve_balance
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation, evaluate
from dbiased_jax.metrics.file_scoring import score_files
from dbiased_jax.metrics.frontier import BALANCES
from dbiased_jax.metrics.results import FILES, Results
from dbiased_jax.prepare import writer
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import load_variables
from dbiased_jax.runtime import hosts
from dbiased_jax.training.final_test import conclude
from dbiased_jax.training.loop import Progress
from tests.builders import command, read_examples, read_lines, train, write_lines
from tests.metrics import plain


@pytest.fixture(scope="module")
def sets(finished, tmp_path_factory):
    """The run's own, one of two test images, and one in which every third image has no relation."""
    graph_set, folder = generated.GeneratedScenes(120).graph_set, tmp_path_factory.mktemp("sets")
    graphs = [
        graph if number % 3 else dataclasses.replace(graph, relations=graph.relations[:0])
        for number, graph in enumerate(graph_set.graphs)
    ]
    writer.write(
        dataclasses.replace(graph_set, graphs=graphs, protocol="open-images"), folder / "open-images"
    )
    tested = [graph for graph in graph_set.graphs if graph.split == "test"]
    writer.write(dataclasses.replace(graph_set, graphs=tested[:2]), folder / "two")
    return {"vg": store.PreparedSet(finished / "data")} | {
        name: store.PreparedSet(folder / name) for name in ("open-images", "two")
    }


@pytest.fixture(scope="module")
def predict(finished, sets):
    """The run's output, found once for each image."""
    run = Run.open(finished)
    examples = read_examples(sets["vg"], "val") + read_examples(sets["vg"], "test")
    outputs = Engine(run).score_pairs(load_variables(finished, run), examples)
    by_id = {example.graph.id: scores for example, scores in outputs}
    return lambda examples: ((example, by_id[example.graph.id]) for example in examples)


def on_hosts(count, monkeypatch, work):
    """What `work` gives in each of as many threads, which take themselves for the hosts of one job."""
    own, barrier, sent = threading.local(), threading.Barrier(count, timeout=120), {}

    def gather_arrays(arrays):
        sent[own.index] = arrays
        barrier.wait()
        gathered = [sent[index] for index in range(count)]
        barrier.wait()
        return gathered

    def host(index):
        own.index = index
        return work()

    with monkeypatch.context() as patch, ThreadPoolExecutor(count) as pool:
        patch.setattr(hosts, "count", lambda: count)
        patch.setattr(hosts, "index", lambda: own.index)
        patch.setattr(hosts, "barrier", barrier.wait)
        patch.setattr(hosts, "gather_arrays", gather_arrays)
        return list(pool.map(host, range(count)))


@pytest.mark.parametrize("protocol", ["vg", "open-images"])
def test_each_point_of_the_frontier_is_what_that_balance_gives(finished, sets, predict, protocol):
    run = Run.open(finished)
    evaluation = Evaluation(run, sets[protocol], "test")
    predictions = list(predict(evaluation.examples()))
    points = evaluation.score(predictions, Decoding.of(run), frontier=True).frontier.points
    assert [point.balance for point in points] == pytest.approx(np.linspace(0, 1, 21))
    assert len({point.metrics["R@20"] for point in points}) > 1
    for point in points:
        metrics = evaluation.score(predictions, Decoding.of(run, point.balance)).metrics
        assert len(point.metrics) == 7 and point.metrics.items() <= metrics.items()


def test_evaluate_prints_the_frontier_that_train_stored(finished, tmp_path, capsys):
    options = ["--frontier", "--balance", "auto", "--json", tmp_path / "scores.json"]
    assert command("evaluate", "--workdir", finished, *options) == 0
    record, frontier = json.loads((tmp_path / "scores.json").read_text()), Results.read(finished).frontier
    assert record["frontier"] == frontier.to_json()
    assert record["balance"] == Run.open(finished).best_balance
    rows = [" ".join(row.split()) for row in capsys.readouterr().out.splitlines()]
    assert f"Frontier {frontier.area:.2f} area under R against mR, over the balance" in rows
    assert any(row.startswith(f"0.35 {frontier.points[7].metrics['R@50']:.2f}") for row in rows)


@pytest.mark.parametrize(
    ("protocol", "figure"), [("vg", "Mean"), ("vg", "R@20"), ("open-images", "score_wtd")]
)
def test_the_best_balance_follows_the_monitor_on_validation(copied, sets, predict, protocol, figure):
    run = Run.open(copied)
    run.config.train.monitor = figure
    evaluation = Evaluation(run, sets[protocol], "val")
    predictions = list(predict(evaluation.examples()))
    values = [evaluation.score(predictions, Decoding.of(run, at)).metrics[figure] for at in BALANCES]
    assert min(values) < max(values)
    conclude(
        dataclasses.replace(run, best_balance=0.123), sets[protocol], copied, Replay(predict), Progress()
    )
    assert Run.open(copied).best_balance == BALANCES[np.argmax(values)]
    assert Results.read(copied).balance is None


class Replay:
    """Stands in for an `Engine`."""

    def __init__(self, predict):
        self.place = lambda variables: variables
        self.score_pairs = lambda variables, examples: predict(examples)


def test_an_export_predicts_with_the_best_balance(copied, tmp_path):
    dataclasses.replace(Run.open(copied), best_balance=0.85).save(copied)
    assert command("export", "--workdir", copied, "--out", tmp_path / "model", "--no-stablehlo") == 0
    objects = [{"label": "cup", "box": [210, 130, 280, 200]}, {"label": "table", "box": [200, 200, 300, 300]}]
    source = write_lines(tmp_path / "in.jsonl", [{"id": 1, "objects": objects}])
    for name, balance in (("auto", "auto"), ("same", 0.85), ("other", 0)):
        options = ["--workdir", tmp_path / "model", "--balance", balance, "--out", tmp_path / name]
        assert command("predict", source, *options) == 0
    assert read_lines(tmp_path / "auto") == read_lines(tmp_path / "same") != read_lines(tmp_path / "other")


def test_an_older_run_gets_its_results_and_best_balance_from_train(finished, copied, tmp_path):
    for name, keys in (
        ("run.json", ["best_balance"]),
        ("metrics.json", ["frontier", "balance", "planned_steps"]),
    ):
        record = json.loads((copied / name).read_text())
        (copied / name).write_text(json.dumps({key: record[key] for key in record if key not in keys}))
    (copied / "outcomes.npz").unlink()
    assert not Results.is_finished(copied)
    with pytest.raises(InputError, match="run the same `dbiased train` command again"):
        Predictor(copied, balance="auto")
    assert train(copied) == 0
    assert Run.open(copied).best_balance == Run.open(finished).best_balance
    for name in FILES:
        shutil.copy(copied / name, tmp_path)
    results = Results.read(tmp_path)
    assert (results.scores, results.config["train.steps"]) == (Results.read(finished).scores, 60)
    assert len(results.examples) == 6
    assert "right" in {guess.verdict for image in results.examples for guess in image.triplets}


def test_without_held_out_images_or_a_posterior_there_is_no_best_balance(copied, sets, predict):
    def concluded(section, field):
        run = dataclasses.replace(Run.open(copied), best_balance=None)
        run.config.data.train_on_validation = False
        run.config[section][field] = True
        run.save(copied)
        scores = conclude(run, sets["vg"], copied, Replay(predict), Progress())
        return Run.open(copied), scores

    run, scores = concluded("data", "train_on_validation")
    assert scores.frontier
    with pytest.raises(InputError, match="Give a number from 0 to 1, or train a new run"):
        resolve_balance(run, "auto")
    run, scores = concluded("data", "resample")
    assert (run.best_balance, scores.frontier, Results.read(copied).frontier) == (None, None, None)
    with pytest.raises(InputError, match="has no frontier"):
        evaluate(copied, frontier=True)


def test_a_balance_that_means_nothing_is_refused(finished, capsys):
    with pytest.raises(SystemExit):
        command("evaluate", "--workdir", finished, "--balance", "best")
    assert "'best' is neither a number from 0 to 1 nor auto" in capsys.readouterr().err
    with pytest.raises(InputError, match="from 0 to 1, or auto"):
        resolve_balance(Run.open(finished), "best")
    with pytest.raises(InputError, match="prior takes no balance"):
        evaluate(finished, prior=True, balance=0)


@pytest.mark.parametrize(("name", "sizes"), [("open-images", [12, 12]), ("two", [1, 1, 0])])
def test_every_host_gets_the_result_of_one_process(finished, sets, predict, monkeypatch, name, sizes):
    run = Run.open(finished)
    run.config.task = "sgcls"  # This adds detection mAP.

    def work():
        evaluation = Evaluation(run, sets[name], "test")
        predictions = list(predict(evaluation.examples()))
        scores, outcomes, examples = evaluation.examine(predictions, Decoding.of(run))
        ids = [example.graph.id for example, _ in predictions]
        return ids, vars(outcomes), (scores, examples, evaluation.best_balance(predictions, "Mean"))

    ids, outcomes, rest = work()
    shares = on_hosts(len(sizes), monkeypatch, work)
    assert [image for share in shares for image in share[0]] == ids
    assert [len(share[0]) for share in shares] == sizes
    for share in shares:
        np.testing.assert_equal(share[1], outcomes)
        assert share[2] == rest


def test_only_the_writer_prints_and_writes(finished, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hosts, "is_writer", lambda: False)
    assert command("evaluate", "--workdir", finished, "--prior", "--json", tmp_path / "scores.json") == 0
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])


def test_open_images_counts_images_without_relations_as_score_does(finished, sets, predict, tmp_path):
    prepared = sets["open-images"]
    predictions = list(predict(read_examples(prepared, "test")))
    files = {
        "truth": [example.graph for example, _ in predictions],
        "predicted": [plain.as_graph(scores, example.graph.id) for example, scores in predictions],
    }
    for name, graphs in files.items():
        with (tmp_path / f"{name}.jsonl").open("w") as file:
            graph_lines.write(graphs, prepared.vocabulary, file)
    options = {"protocol": "open-images", "task": "predcls", "vocabulary": finished / "vocabulary.json"}
    scored = score_files(tmp_path / "truth.jsonl", tmp_path / "predicted.jsonl", **options)
    evaluated = evaluate(finished, prepared.folder)
    assert evaluated.images_without_relations == scored.images_without_relations == 8
    assert {name: evaluated.metrics[name] for name in scored.metrics} == pytest.approx(scored.metrics)
