"""Settings that would give a wrong figure are right, or are refused before the first step."""

import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dbiased_jax import DualLogits, InputError, PairScores
from dbiased_jax.core.reductions import DEVICE_AXIS
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.models.scene_graph_model import Relations
from dbiased_jax.training.objective import loss_terms
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.validation import true_shares
from tests.builders import command, config_of, graph_of, read_examples, train, write_lines


def two_box_set(folder, predicates):
    """The first predicate points to the right, and the second to the left."""
    random = np.random.default_rng(0)

    def line(number):
        left, top = random.uniform(0, 30, 2).tolist()
        boxes = [[left + shift, top, left + shift + 20, top + 20] for shift in (0, 40)]
        return {
            "id": number,
            "split": ("train", "train", "val", "test")[number % 4],
            "width": 100,
            "height": 100,
            "objects": [{"label": "cup", "box": box} for box in boxes],
            "relations": [
                {"subject": end, "predicate": name, "object": 1 - end} for end, name in enumerate(predicates)
            ],
        }

    source = write_lines(folder / "labels.jsonl", map(line, range(40)))
    assert command("prepare", source, "--out", folder / "set") == 0
    return PreparedSet(folder / "set")


@pytest.mark.usefixtures("quick_compilation")
def test_a_tie_in_validation_goes_to_the_likelier_weights(tmp_path, capsys):
    prepared = two_box_set(tmp_path, ["left of", "right of"])
    assert train(tmp_path / "run", "--data", prepared.folder, model__encoder="mlp") == 0
    record = json.loads((tmp_path / "run/metrics.json").read_text())
    assert [figure for _, figure in record["history"]["val/Mean"]] == [100] * 3
    assert record["step"] > 20
    assert record["step"] == max(entry[::-1] for entry in record["history"]["val/log_likelihood"])[1]
    assert "Devices: 4 × cpu" in capsys.readouterr().err


def test_the_likelihood_is_the_true_triplets_share_of_all_scores():
    truth = graph_of([[0, 0, 9, 9], [20, 0, 29, 9], [50, 50, 59, 59]], [1, 2, 1], [[0, 1, 2], [0, 2, 1]])
    scores = PairScores(
        truth.boxes[[1, 0]], [2, 1], [1, 0.5], [[0, 1], [1, 0]], [[0.8, 0.1, 0.1], [0.2] * 2 + [0.6]]
    )
    np.testing.assert_allclose(true_shares(truth, scores), [0.6, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "sides",
    [("left of", "right of"), ("TO_THE_LEFT", "TO_THE_RIGHT"), ("leftOf", "rightOf"), ("在左边", "在右边")],
)
def test_flips_need_a_swap_for_each_predicate_that_names_a_side(tmp_path, sides):
    prepared = two_box_set(tmp_path, sides)
    with pytest.raises(InputError, match=f"a flip would make .*{sides[0]}.* false"):
        plan_run(config_of("base", data__flip=True), prepared)
    with pytest.raises(InputError, match="two partners"):
        plan_run(config_of("base", data__flip=True, data__flip_swaps=(sides, sides[:1] * 2)), prepared)
    plan_run(config_of("base", data__flip=True, data__flip_swaps=(sides,)), prepared)


def test_flips_take_predicates_that_only_contain_the_letters_of_a_side(tmp_path):
    run = plan_run(config_of("base", data__flip=True), two_box_set(tmp_path, ["upright on", "feast on"]))
    assert run.config.data.flip


def test_the_papers_configs_refuse_a_set_without_pixels(tmp_path, scenes):
    prepared = two_box_set(tmp_path, ["on", "has"])
    for name in ("vg150:motifs", "open_images:predcls"):
        with pytest.raises(InputError, match=r"lacks them\. Prepare the set with --photos"):
            plan_run(config_of(name), prepared)
    assert not plan_run(config_of("vg150", data__needs_pixels=False), prepared).inputs.row_shapes
    assert plan_run(config_of("vg150"), scenes).inputs.row_shapes


def test_each_branch_of_tde_learns_the_odds_of_all_pairs(scenes):
    run = plan_run(config_of("base:tde"), scenes)
    # A quarter of 8 unrelated pairs, and one pair of each predicate.
    labels = np.array([0, *range(len(run.class_weights))])
    batch = SimpleNamespace(pairs=SimpleNamespace(labels=labels, mask=labels >= 0), objects=None)
    scene = SimpleNamespace(context=SimpleNamespace(logits=None, losses=None))

    def loss(logits):
        rows = jnp.tile(logits, (len(labels), 1))
        relations = Relations(DualLogits(rows, rows), None, (rows,))
        return loss_terms([run.method], scene, relations, batch)["branches"]

    logits = np.log([[8, *[1] * (len(labels) - 2)]])
    np.testing.assert_allclose(jax.vmap(jax.grad(loss), axis_name=DEVICE_AXIS)(logits), 0, atol=1e-6)


def test_a_run_keeps_the_zero_shot_list_that_it_was_given(copied, tmp_path):
    prepared = PreparedSet(copied / "data")
    graphs = [example.graph for example in read_examples(prepared, "test")]
    every = [[*graph.labels[row[:2]].tolist(), int(row[2])] for graph in graphs for row in graph.relations]
    (tmp_path / "list.json").write_text(json.dumps(every))
    assert train(copied, "--zero-shot", tmp_path / "list.json") == 0
    (tmp_path / "list.json").unlink()
    assert command("evaluate", "--workdir", copied, "--json", copied / "again.json") == 0
    for name in ("metrics.json", "again.json"):
        metrics = json.loads((copied / name).read_text())["metrics"]
        assert metrics["zR@50"] == pytest.approx(metrics["R@50"])
