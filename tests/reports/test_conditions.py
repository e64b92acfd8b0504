"""A figure carries its data set, its task and what the model saw."""

import csv
import json
from pathlib import Path

from dbiased_jax.cli.main import main
from dbiased_jax.metrics.results import MANIFEST, METRICS, Results
from dbiased_jax.reports import sheets
from dbiased_jax.reports.collection import collect
from dbiased_jax.reports.tables import format_scores
from tests.reports.made_runs import run_of, save

RESULTS = Path(__file__).parents[2] / "results"


def test_every_form_of_a_report_states_the_conditions_of_stored_runs(tmp_path):
    runs = [str(RESULTS / "vrd" / name / "seed-0") for name in ("motifs-plain", "motifs-isf")]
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


def test_titles_name_the_data_and_do_not_pass_for_the_papers():
    titles = [table["title"] for table in json.loads((RESULTS / "vrd/sweep.json").read_bytes())["tables"]]
    assert all("on VRD" in title and not title.startswith(("Table", "Fig")) for title in titles)


def test_printed_and_written_scores_state_them(tmp_path):
    run = Results.read(RESULTS / "robot/base/seed-0")
    rows = [" ".join(row.split()) for row in format_scores(run.scores).splitlines()]
    assert rows[:3] == ["Data robot", "Task predcls", "Model saw boxes and image features"]
    run.write(tmp_path)
    record = json.loads((tmp_path / METRICS).read_bytes())
    assert (record["data"], record["inputs"]) == ("robot", "boxes and image features")


def test_rows_that_saw_different_things_are_named(tmp_path):
    for encoder, row_shapes in (("mlp", {}), ("motifs", {"box_features": [8]})):
        manifest = save(run_of(model__encoder=encoder), tmp_path / encoder) / MANIFEST
        manifest.write_text(
            json.dumps(json.loads(manifest.read_bytes()) | {"inputs": {"row_shapes": row_shapes}})
        )
    text = sheets.conditions(collect([tmp_path]).tables[0])
    assert (
        "encoder=mlp saw boxes and labels, but no pixels. encoder=motifs saw boxes and image features."
        in text
    )
