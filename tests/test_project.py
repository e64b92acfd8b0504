"""The package as a whole: its layers, its start-up, and its wheel."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import result_pages
from dbiased_jax.cli.main import VERBS

ROOT = Path(__file__).parents[1]
# A part imports only from parts before it.
LAYERS = [
    *("version", "core", "photos", "files", "runtime", "formats", "metrics", "losses", "models", "methods"),
    *("backbones", "pretrained", "detectors", "datasets", "prepare", "batching", "config", "runs"),
    *("inference", "drawing", "predict", "video", "export", "training", "reports", "cli"),
]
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


def test_small_jobs_do_not_wait_for_scipy(tmp_path):
    box = '{"label": "cat", "box": [0, 0, 50, 50]}'
    path, relation = tmp_path / "a.jsonl", '{"subject": 0, "predicate": "on", "object": 1}'
    path.write_text(f'{{"id": 1, "objects": [{box}, {box}], "relations": [{relation}]}}')
    program = "import sys; sys.modules.update(scipy=None); from dbiased_jax.cli.main import main; main()"
    assert "cat" in python("-c", program, "convert", path, cwd=ROOT)
    assert "Mean" in python("-c", program, "score", path, path, cwd=ROOT)


def test_the_step_and_the_predictor_need_no_tensorflow():
    program = """
import sys; sys.modules.update(tensorflow=None, tensorflow_datasets=None)
import benchmarks.kernels, dbiased_jax.training.loop
objects = [{"label": "person", "box": [100, 20, 200, 300]}, {"label": "hat", "box": [125, 15, 175, 50]}]
print(dbiased_jax.Predictor()(objects=objects)["relations"][0]["predicate"])
"""
    assert python("-c", program, cwd=ROOT).strip() == "wear"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs the `dbiased` of a wheel, outside the checkout."""
    tmp_path = tmp_path_factory.mktemp("wheel")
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
    return lambda line, folder: python(
        tmp_path / "site/bin/dbiased", *line.split(), **options | {"cwd": folder}
    )


def test_the_wheel_trains_and_predicts_with_a_plug_in(installed, tmp_path):
    plugin = shutil.copy(ROOT / "examples/plugin.py", tmp_path)
    assert len(Path(plugin).read_text(encoding="utf-8").splitlines()) < 80
    (tmp_path / "in.jsonl").write_text('{"id": 1, "objects": [{"label": "sky", "box": [0, 0, 9, 9]}]}')
    assert '"label":"sky"' in installed("predict in.jsonl", tmp_path)

    short = "--config.train.steps=4 --config.train.validate_every=4 --config.data.generated_images=30"
    assert "Mean" in installed(f"train --config plugin.py --workdir run {short}", tmp_path)
    installed("export --workdir run --out model --no-stablehlo --plugin plugin.py", tmp_path)
    (tmp_path / "in.jsonl").write_text('{"id": 1, "objects": [{"label": "cat", "box": [0, 0, 9, 9]}]}')
    assert '"label":"cat"' in installed("predict in.jsonl --workdir model --plugin plugin.py", tmp_path)


def test_the_docs_tables_are_those_of_the_stored_results():
    for path, text in result_pages.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m benchmarks.result_pages"
