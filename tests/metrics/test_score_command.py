import json
import subprocess
import sys
from pathlib import Path

import pytest

from dbiased_jax.cli.main import main


def line(image_id, *predicates, labels=("person", "horse"), scale=1, **fields):
    boxes = ([0, 0, 9, 9], [20, 0, 29, 9])
    return {
        "id": image_id,
        "objects": [
            {"label": label, "box": [scale * value for value in box]}
            for label, box in zip(labels, boxes, strict=True)
        ],
        "relations": [{"subject": 0, "predicate": predicate, "object": 1} for predicate in predicates],
        **fields,
    }


def write(name, lines):
    Path(name).write_text("".join(json.dumps(entry) + "\n" for entry in lines))


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Gives the JSON report with the printed text, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)

    def run(truth, predictions, *options):
        write("truth.jsonl", truth)
        write("predicted.jsonl", predictions)
        status = main(["score", "truth.jsonl", "predicted.jsonl", "--json=out.json", "--overwrite", *options])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(Path("out.json").read_text()) | {"text": printed.out}

    return run


SPLIT_TRUTH = [
    line("a", "ride", "feed", split="train"),
    line("b", "ride", split="val"),
    line("c", "ride", split="test"),
    line("d", "lead", split="test"),
]


def test_missing_and_unknown_images_are_reported(score):
    report = score([line(1, "ride"), line(2, "ride")], [line("1", "ride"), line("3.jpg", "ride")])
    assert (report["images"], report["images_without_prediction"], report["metrics"]["R@50"]) == (2, 1, 50)
    assert "does not know are ignored: '3.jpg'" in report["text"]
    assert "count as misses: '2'" in report["text"]


def test_unknown_names_are_wrong_guesses_and_stay_out_of_the_divisor(score):
    truth = [line(name, "ride") for name in "abc"]
    report = score(
        truth, [line("a", "ride"), line("b", "fly", "ride"), line("c", "ride", labels=("person", "yak"))]
    )
    assert report["metrics"]["mR@50"] == pytest.approx(100 / 3)
    assert report["metrics"]["ng-R@50"] == pytest.approx(200 / 3)
    assert "'fly'" in report["text"] and "'yak'" in report["text"]


def test_several_splits_score_the_test_split_over_all_predicates(score):
    predictions = [line(name, "ride") for name in "abcd"]
    report = score(SPLIT_TRUTH, predictions, "--seen=truth.jsonl")
    assert (report["split"], report["images"]) == ("test", 2)
    assert report["metrics"]["mR@50"] == pytest.approx(100 / 3)
    assert (report["metrics"]["zR@50"], report["tail_predicates"]) == (0, ["lead"])
    assert score(SPLIT_TRUTH, predictions, "--split=val")["metrics"]["R@50"] == 100
    assert score(SPLIT_TRUTH, predictions, "--split=all")["metrics"]["R@50"] == 62.5


def test_vocabulary_sets_the_divisor_and_the_ids_of_a_zero_shot_list(score):
    write("names.json", [{"objects": ["person", "horse"], "predicates": ["ride", "lead", "feed", "pat"]}])
    write("list.json", [[[1, 2, 1]]])
    options = ["--vocabulary=names.json", "--zero-shot=list.json", "--seen=truth.jsonl"]
    report = score(SPLIT_TRUTH, [line("c", "ride"), line("d", "pat")], *options)
    assert (report["metrics"]["mR@50"], report["metrics"]["zR@50"], report["caveats"]) == (25, 100, [])


def test_training_graphs_may_use_further_names(score):
    write("train.jsonl", [line("x", "ride"), line("y", "groom", labels=("groom", "horse"))])
    report = score([line("a", "ride")], [line("a", "ride")], "--seen=train.jsonl")
    assert report["metrics"]["mR@50"] == 100
    assert "there is no zR" in report["text"]


@pytest.mark.parametrize(
    ("truth", "predictions", "message"),
    [
        ([line("a", "ride")], [line("b.jpg", "ride")], "It has 'b.jpg'; the truth has 'a'"),
        ([line("frame.1", "ride")], [line("frame.2", "ride")], "no image is among the truth's"),
        (
            [line("x/a.jpg", "ride"), line("y/a.jpg", "ride")],
            [line("a.jpg")],
            "several images of the truth: 'x/a.jpg', 'y/a.jpg'",
        ),
        ([line("a.jpg", "ride")], [line("x/a.jpg"), line("y/a.jpg")], "both 'x/a.jpg' and 'y/a.jpg' fit"),
        ([line("a", "ride")], [line("a", "ride", cut=True)], "dbiased predict --full"),
        ([line("a", "ride", cut=True)], [line("a", "ride")], "The annotations come first"),
        (
            [line(n, "ride") for n in "ab"],
            [line("a", "ride"), line("b", "ride", scale=0.01)],
            "predicted.jsonl: the predicted boxes, image 'b'",
        ),
        ([line("a", "ride")], [], "predicted.jsonl: holds no images"),
        ([line("a", "ride")], [line("a", "ride", labels=("1", "2"))], "no object name is among the truth's"),
        ([line("a", "ride")], [line("a", "ride", scale=0.01)], "predicted.jsonl: the predicted boxes"),
        ([line("a", "ride", width=40, height=20)], [line("a", width=80, height=40)], "Scale the boxes"),
        ([line("a", "ride")], [line("a"), line("a")], "line 2, id"),
        ([line("a")], [line("a", "ride")], "truth.jsonl: no image to score has a relation"),
        (SPLIT_TRUTH, [line("b", "ride")], "Pass --split val"),
        (SPLIT_TRUTH[:2], [line("b", "ride")], "has no test images. Its splits: train, val"),
    ],
)
def test_mismatched_files_are_refused(score, truth, predictions, message):
    assert message in score(truth, predictions)
    assert not Path("out.json").exists()


def test_other_spellings_cannot_change_what_is_zero_shot(score):
    graphs = [line("a", "ride", "sit on")]
    write("train.jsonl", [line("x", "ride", "sit_on")])
    write("list.json", [[["person", "horse", "ride"], ["Person", "horse", "sit on"]]])
    assert "zR@20" not in score(graphs, graphs, "--seen=train.jsonl")["metrics"]
    assert score(graphs, [line("a", "ride")], "--zero-shot=list.json")["metrics"]["zR@20"] == 50
    write("list.json", [[["person", "horse", "ride"], ["person", "yak", "sit on"]]])
    assert score(graphs, graphs, "--zero-shot=list.json")["metrics"]["zR@20"] == 100


def test_other_spellings_give_the_clean_result(score):
    clean = [line("a", "sit on"), line("b", "sit on", "ride"), line("c", "ride")]
    expected = score(clean, clean)
    truth = [clean[0], line("b", "SIT_ON", "Ride", labels=("Person", "horse")), clean[2]]
    predictions = [
        line("a", "Sit-On"),
        line("b", "siton", "ride"),
        line("c", "RIDE", labels=("PERSON", "Horse")),
    ]
    assert score(truth, predictions) == expected


def test_a_vocabulary_tells_spellings_apart(score):
    write("names.json", [{"objects": ["person", "horse"], "predicates": ["on", "ON"]}])
    truth, option = [line("a", "on"), line("b", "ON")], "--vocabulary=names.json"
    assert score(truth, [line("a", "on"), line("b", "on")], option)["metrics"]["R@50"] == 50
    assert "'On' fits 'on', 'ON'" in score(truth, [line("a", "On")], option)


@pytest.mark.parametrize(
    ("annotated", "predicted"),
    [
        (["a.jpg", "b.jpg"], ["photos/a.jpg", "/home/me/b.jpg"]),
        (["a", "b"], ["photos\\a.JPG", "b"]),
        ([(7, "a.jpg"), (8, "b.jpg")], ["photos/a.jpg", "b.png"]),
        ([(7, "val/a.jpg"), (8, "val/b.jpg")], ["photos/a.jpg", "photos/b.jpg"]),
        ([(7, "b.jpg"), (8, "7.jpg")], ["b.jpg", "7.jpg"]),
        (["x/a.jpg", "y/a.jpg"], ["photos/x/a.jpg", "./y/a.jpg"]),
        (["a.jpg", "x/a.jpg"], ["photos/a.jpg", "photos/x/a.jpg"]),
        (["a.jpg", "a.png"], ["photos/a.jpg", "photos/a.png"]),
    ],
)
def test_images_are_found_by_their_photos(score, annotated, predicted):
    predicates = "ride", "feed"
    truth = [
        line(name, predicate) if isinstance(name, str) else line(name[0], predicate, photo=name[1])
        for name, predicate in zip(annotated, predicates, strict=True)
    ]
    report = score(truth, list(map(line, predicted, predicates))[::-1])
    assert (report["metrics"]["R@50"], report["images_without_prediction"]) == (100, 0)


def test_a_like_name_takes_no_image_from_a_closer_one_or_from_another_folder(score):
    truth = [line("x/a.jpg", "ride"), line("x/b.jpg", "ride")]
    report = score(truth, [line("old/x/a.jpg", "feed"), line("x/a.jpg", "ride"), line("y/b.jpg", "ride")])
    assert report["metrics"]["R@50"] == 50
    assert "ignored: 'old/x/a.jpg', 'y/b.jpg'" in report["text"]


def read_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_the_vrd_protocol_pools_and_matches_one_to_one(score, shared):
    case = shared / "cases/vrd-pooled-recall"
    report = score(read_lines(case / "truth.jsonl"), read_lines(case / "predictions.jsonl"), "--protocol=vrd")
    expected = json.loads((case / "expected.json").read_text())["pooled_one_to_one_R@50"]
    assert {report["metrics"][name] for name in ("R@50", "R@100", "phrase-R@50", "phrase-R@100")} == {
        expected
    }
    assert (report["protocol"], report["data"]) == ("vrd", "truth.jsonl")
    assert "phrase-R" in report["text"]


@pytest.mark.parametrize("name", ["shared", "repeated"])
def test_repeated_boxes_stay_under_the_graph_constraint(score, shared, name):
    case = shared / "cases/repeated-boxes-constraint"
    metrics = score(read_lines(case / "truth.jsonl"), read_lines(case / f"{name}.jsonl"))["metrics"]
    expected = json.loads((case / "expected.json").read_text())["both_files"]
    assert {figure: metrics[figure] for figure in expected} == expected


def test_an_existing_report_is_kept(score, capsys):
    score([line("a", "ride")], [line("a", "ride")])
    Path("out.json").write_text("earlier")
    assert main(["score", "truth.jsonl", "predicted.jsonl", "--json=out.json"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out.json").read_text() == "earlier"


@pytest.mark.parametrize(
    ("module", "charts"),
    [("cli.score", "matplotlib"), ("drawing.picture", "matplotlib.figure")],  # Drawings only look up fonts.
)
def test_scoring_and_drawing_start_no_framework(module, charts):
    code = (
        f"import sys, dbiased_jax.{module};"
        f"print([name for name in ('jax', 'tensorflow', '{charts}') if name in sys.modules])"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"
