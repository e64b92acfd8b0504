"""A figure carries its data set, its task and what the model saw."""

import csv
import json
import lzma

import pytest

from benchmarks import sweep_archives
from dbiased_jax.cli.main import main
from dbiased_jax.metrics.results import METRICS, Results
from dbiased_jax.metrics.scores import describe_inputs
from dbiased_jax.reports import sheets
from dbiased_jax.reports.collection import collect
from dbiased_jax.reports.tables import format_scores
from tests.reports.made_runs import run_of, save


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in ("vrd", "robot", "open-images"):
        sweep_archives.unpack(name, folder)
    return folder


@pytest.mark.parametrize("name", ["robot", "open-images"])
def test_an_archive_names_its_data_and_is_packed_again_to_the_same_bytes(stored, tmp_path, name):
    assert sheets.conditions(sweep_archives.read(name).tables[0]).startswith(f"Data set {name} (")
    (stored / name / "base/seed-0/statistics.npz").write_text("No report reads this.")
    packed = sweep_archives.pack(stored / name, name, tmp_path)
    assert lzma.decompress(packed.read_bytes()) == lzma.decompress(
        (sweep_archives.FOLDER / packed.name).read_bytes()
    )


def test_every_form_of_a_report_states_the_conditions_of_stored_runs(stored, tmp_path):
    runs = [str(stored / "vrd" / name / "seed-0") for name in ("motifs-plain", "motifs-isf")]
    assert main(["report", *runs, f"--out={tmp_path}"]) == 0
    for name, count in (("index.html", 1), ("1-predcls.md", 1), ("1-predcls.tex", 2)):
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert text.count("Data set vrd") == text.count("saw boxes and labels, but no pixels") == count
        assert "Visual Genome" not in text
    for row in csv.DictReader((tmp_path / "1-predcls.csv").read_text(encoding="utf-8").splitlines()):
        assert (row["data"], row["task"], row["inputs"]) == (
            "vrd",
            "predcls",
            "boxes and labels, but no pixels",
        )


def test_titles_name_the_data_and_do_not_pass_for_the_papers(stored):
    titles = [table["title"] for table in json.loads((stored / "vrd/sweep.json").read_bytes())["tables"]]
    assert all("on VRD" in title and not title.startswith(("Table", "Fig")) for title in titles)


def test_printed_and_written_scores_state_them(stored, tmp_path):
    run = Results.read(stored / "robot/base/seed-0")
    rows = [" ".join(row.split()) for row in format_scores(run.scores).splitlines()]
    assert rows[:3] == ["Data robot", "Task predcls", "Model saw boxes and image features"]
    run.write(tmp_path)
    record = json.loads((tmp_path / METRICS).read_bytes())
    assert (record["data"], record["inputs"]) == ("robot", "boxes and image features")


def test_rows_that_saw_different_things_are_named(tmp_path):
    for encoder, row_shapes in (("mlp", {}), ("motifs", {"box_features": [8]})):
        run = run_of(model__encoder=encoder, scores={"inputs": describe_inputs(row_shapes)})
        save(run, tmp_path / encoder)
    text = sheets.conditions(collect([tmp_path]).tables[0])
    assert (
        "encoder=mlp saw boxes and labels, but no pixels. encoder=motifs saw boxes and image features."
        in text
    )
