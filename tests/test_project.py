"""The package as a whole: its layers, its start-up, and its wheel."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import result_pages
from dbiased_jax.cli.main import VERBS

ROOT = Path(__file__).parents[1]
# A part imports only from parts before it.
LAYERS = """version core photos files runtime formats metrics losses models methods backbones pretrained detectors
    datasets prepare batching config runs inference drawing predict export training reports cli""".split()  # noqa: SIM905
READS_FILES = {"files", "formats"}
FORBIDDEN = {
    "losses": READS_FILES,
    "models": READS_FILES,
    "methods": READS_FILES,
    "backbones": READS_FILES | {"models", "methods"},
    "detectors": {"models", "methods"},
    **{part: {"models", "losses", "methods"} for part in ("datasets", "prepare", "batching")},
    "reports": {"models", "runs", "inference", "training"},
}


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_imports_point_one_way():
    for path in set((ROOT / "dbiased_jax").rglob("*.py")) - {ROOT / "dbiased_jax/__init__.py"}:
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        allowed = set(LAYERS[: LAYERS.index(part) + 1]) - FORBIDDEN.get(part, set())
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dbiased_jax"):
                imported = {f"{node.module}.{alias.name}".split(".")[1] for alias in node.names}
                assert imported <= allowed, f"{path} imports {node.module}"


@pytest.mark.parametrize("verb", ["", *VERBS])
def test_help_starts_neither_jax_nor_tensorflow(verb):
    program = "import sys; sys.modules.update(jax=None, tensorflow=None); import launch; launch.main()"
    assert "usage: dbiased" in python("-c", program, *verb.split(), "--help", cwd=ROOT)


def test_the_step_and_the_predictor_need_no_tensorflow():
    program = """
import sys; sys.modules.update(tensorflow=None, tensorflow_datasets=None)
import benchmarks.kernels, dbiased_jax.training.loop
objects = [{"label": "person", "box": [100, 20, 200, 300]}, {"label": "hat", "box": [125, 15, 175, 50]}]
print(dbiased_jax.Predictor()(objects=objects)["relations"][0]["predicate"])
"""
    assert python("-c", program, cwd=ROOT).strip() == "wear"


def test_the_wheel_trains_and_predicts_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        tmp_path / "site",
        *tmp_path.glob("*.whl"),
    )
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site"), "JAX_NUM_CPU_DEVICES": "1"},
    }
    assert python("-c", "import dbiased_jax; print(dbiased_jax.__file__)", **options).startswith(
        str(tmp_path)
    )
    script = tmp_path / "site/bin/dbiased"
    assert "Mean" in python(script, "train", "--config", "quickstart", "--config.train.steps=20", **options)
    (tmp_path / "in.jsonl").write_text('{"id": 1, "objects": [{"label": "sky", "box": [0, 0, 9, 9]}]}')
    assert '"label":"sky"' in python(script, "predict", "in.jsonl", **options)


def test_the_docs_tables_are_those_of_the_stored_results():
    for path, text in result_pages.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m benchmarks.result_pages"
