"""From folders to tables: grouping, sweeps, refusals and the figures in the cells."""

import csv
import dataclasses
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.sweep_layout import Layout, RowLayout, TableLayout
from dbiased_jax.reports import sheets
from dbiased_jax.reports.collection import collect
from dbiased_jax.reports.method_labels import labels_of
from tests.reports.made_runs import run_of, save, unpadded


def summary(table):
    return [(group.label, len(group.runs), group.baseline) for group in table.groups]


@pytest.fixture
def folder(tmp_path):
    for seed, hits in enumerate((4, 5, 6)):
        save(run_of(seed, hits, data__path=f"/disk{seed}"), tmp_path / f"a/seed-{seed}")
        save(run_of(seed, hits + 2, loss__method="tde"), tmp_path / f"b/seed-{seed}")
    return tmp_path


def test_runs_are_grouped_by_config_and_compared_with_the_first(folder):
    (folder / "a/loop").symlink_to(folder)
    (table,) = collect([folder, folder / "b/seed-1"]).tables
    assert summary(table) == [("method=dbiased", 3, None), ("method=tde", 3, "method=dbiased")]
    # The frontier's area: 30 * 50 + 20 * 45 + 10 * 30 of 100 * 100.
    assert unpadded(sheets.scores_sheet(table).markdown()).splitlines() == [
        "| Method | n | R@50 | R@100 | mR@50 | mR@100 | Mean | Area |",
        "|:---|" + "---:|" * 7,
        "| method=dbiased | 3 |" + " 50.0 ± 10.0 |" * 5 + " 27.0 ± 0.0 |",
        "| method=tde | 3 |" + " **70.0 ± 10.0** |" * 5 + " – |",
    ]
    first, second = csv.DictReader(io.StringIO(sheets.to_csv(table)))
    assert (first["Mean diff"], second["Area"]) == ("", "")
    assert [float(second[name]) for name in ("Mean", "Mean sd", "Mean diff")] == pytest.approx([70, 10, 20])


def test_the_baseline_is_a_label_or_a_folder(folder):
    for baseline in ("method=tde", str(folder / "b"), str(folder / "b/seed-2")):
        (table,) = collect([folder], baseline).tables
        assert table.differences["method=dbiased"]["Mean"].value == pytest.approx(-20)
        assert table["method=tde"].baseline is None
    with pytest.raises(InputError, match="labels are 'method=dbiased', 'method=tde'"):
        collect([folder], "tde")
    with pytest.raises(InputError, match="holds both"):
        collect([folder], str(folder))


def test_seeds_may_have_their_own_earlier_runs(tmp_path):
    for seed in range(2):
        run = run_of(seed, loss__cogtree_run=f"../plain/seed-{seed}", loss__cogtree=f"[{seed}]")
        save(dataclasses.replace(run, found=("loss.cogtree",)), tmp_path / str(seed))
    assert summary(collect([tmp_path]).tables[0]) == [("motifs, dbiased, isf", 2, None)]


def test_tasks_get_separate_tables(folder):
    save(run_of(task="sgdet"), folder / "c")
    assert [(table.title, len(table.groups)) for table in collect([folder]).tables] == [
        ("PredCls", 2),
        ("SGDet", 1),
    ]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (run_of(7, data="other"), r"differ in data \(data and other\)"),
        (run_of(7, scores={"split": "val"}), "differ in split"),
        (run_of(7, scores={"protocol": "open-images"}), "differ in protocol"),
        (run_of(7, names=("a", "b", "c", "d")), "different relations"),
        (run_of(1), "both seed 1"),
    ],
)
@pytest.mark.parametrize("is_sweep", [False, True])
def test_what_does_not_pool_is_refused(folder, run, message, is_sweep):
    save(run, folder / "a/seed-7")
    if is_sweep:
        Layout((TableLayout("T", (RowLayout("A", "a", (0, 1, 7)),)),)).write(folder)
    with pytest.raises(InputError, match=f"seed-7 .*{message}"):
        collect([folder])


def test_folders_without_a_finished_run_are_refused(tmp_path):
    with pytest.raises(InputError, match="is no folder"):
        collect([tmp_path / "absent"])
    with pytest.raises(InputError, match="holds no run"):
        collect([tmp_path])
    (save(run_of(), tmp_path / "a") / "metrics.json").unlink()
    with pytest.raises(InputError, match="is finished"):
        collect([tmp_path])
    save(run_of(1), tmp_path / "b")
    assert collect([tmp_path]).left_out == (f"{tmp_path / 'a'} is not finished.",)


def test_a_sweep_gives_its_tables_and_lists_what_is_missing(folder):
    save(run_of(task="sgcls", scores={"caveats": ("Guessed sizes.",)}), folder / "c/seed-0")
    save(run_of(9), folder / "a/seed-9")
    a, b = RowLayout("A", "a", (0, 1, 2, 3)), RowLayout("B", "b", (0, 1), "A")
    absent = RowLayout("A", "absent", (0, 1))
    tasks = TableLayout("Tasks", (a, RowLayout("C", "c", (0,), "A")))
    Layout(
        (TableLayout("Z", (b, a)), TableLayout("Y", (absent, b)), TableLayout("X", (absent,)), tasks)
    ).write(folder)

    found = collect([folder])
    assert [table.title for table in found.tables] == ["Z", "Y", "X", "Tasks (PredCls)", "Tasks (SGCls)"]
    assert summary(found["Z"]) == [("B", 2, "A"), ("A", 3, None)]
    assert found["Z"].differences["B"]["R@50"].value == pytest.approx(15)
    assert "| A | 3 of 4 |" in unpadded(sheets.to_markdown(found["Z"]))
    assert found["Y"].notes == ["A: missing seeds 0, 1.", "B: its baseline, A, has no run in this table."]
    assert found["Tasks (SGCls)"].notes[0] == "Guessed sizes."
    assert found.left_out == tuple(f"{run} is not listed in sweep.json." for run in ("a/seed-9", "b/seed-2"))


def test_sweeps_on_different_data_keep_their_own_tables(tmp_path):
    for data in ("one", "two"):
        save(run_of(data=data), tmp_path / data / "a/seed-0")
        Layout((TableLayout("T", (RowLayout("A", "a", (0,)),)),)).write(tmp_path / data)
    assert collect([tmp_path])[f"{tmp_path / 'two'}: T"].first_run.data_fingerprint == "two"


def test_a_row_of_unequal_configs_says_so(folder):
    save(run_of(3, train__steps=7), folder / "a/seed-3")
    Layout((TableLayout("T", (RowLayout("A", "a", (0, 3)),)),)).write(folder)
    assert collect([folder])["T"].notes == ["A: its runs differ in train.steps, and not only in seed."]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (RowLayout("A", "b", (0,)), "another row has this label"),
        (RowLayout("B", "b", (0,), "B"), "no other row"),
        (RowLayout("B", "b", (0,), "C"), "no other row"),
        (RowLayout("B", "b", (0, 0)), "listed twice"),
        (RowLayout("B", "../b", (0,)), "outside"),
    ],
)
def test_a_faulty_layout_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        Layout((TableLayout("T", (RowLayout("A", "a", (0,)), row)),)).write(tmp_path)


FIELDS = ("a.size", "b.size", "loss.method", "c.rate", "data.shapes")


@given(
    st.lists(st.tuples(*[st.sampled_from(["x", "y" * 50, "y" * 51])] * len(FIELDS)), min_size=2, unique=True)
)
def test_different_settings_get_different_labels(rows):
    labels = labels_of([dict(zip(FIELDS, row, strict=True)) for row in rows])
    assert len(set(labels) - {""}) == len(rows)


def test_a_long_label_is_cut_unless_two_would_then_be_alike():
    usual, other = (dict.fromkeys("abcdefg", value) for value in "01")
    assert labels_of([usual, other]) == ["a=0", "a=1, b=1, c=1 and 4 more"]
    usuals = [usual | {"a": value} for value in "234"]
    assert labels_of([*usuals, other, other | {"g": "2"}])[-1] == "a=1, b=1, c=1, d=1, e=1, f=1, g=2"
