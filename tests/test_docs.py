"""Follows each page of the docs in an empty folder, as it is written.

A command is run unless it needs outside data or other machines; then its arguments and config are checked.
Training is cut to a few steps, and a sweep to its first run. On generated scenes the encoder that compiles
fastest stands in, and a detector is fitted on tiny networks, except under `-m slow`. A file that the
reader is taken to have needs an entry in `doc_stand_ins.py`.
"""

import ast
import contextlib
import importlib
import io
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import dbiased_jax
from dbiased_jax import load_plugin
from dbiased_jax.cli.main import main, parse
from dbiased_jax.cli.output_endings import implied_form
from dbiased_jax.config import loading
from dbiased_jax.config.sweeps import Sweep
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats.readers.base import FORMATS
from dbiased_jax.metrics.results import Results
from tests import doc_pages
from tests.builders import read_lines, write_lines
from tests.detectors.conftest import detr, published_owl  # noqa: F401 (They skip or fail without the weights.)
from tests.detectors.painted import shrink_networks
from tests.doc_pages import PAGES, ROOT
from tests.doc_stand_ins import StandIns

pytestmark = pytest.mark.usefixtures("quick_compilation", "own_registries")

NOT_RUN = re.compile(r"(make|pip|git clone|cd|source|pytest|export DBIASED_\S+|python -m benchmarks\S*)( |$)")
LAUNCHER = re.compile(r"(sbatch|srun|gcloud|DBIASED_\w+=\S*) ")
OUTSIDE_DATA = re.compile(r"~/|/shared/|data/(vrd|robot|vg150|open-images|gqa200)\b")
OUTPUTS = ("out", "draw", "json", "save_vocabulary")


def configs_of(arguments):
    if arguments.verb == "sweep":
        return [
            row.config(arguments.overrides) for row in Sweep.load(arguments.config).rows_by_folder.values()
        ]
    return (
        [loading.request(arguments.config, arguments.overrides).config] if arguments.verb == "train" else []
    )


def cuts(verb, config, own_encoder):
    """The flags that make training cheap."""
    yield from ("--config.train.steps=2", "--config.train.validate_every=2")
    if config.data.generated_images:
        yield "--config.data.generated_images=20"
        if not own_encoder and config.loss.method != "tde":
            yield "--config.model.encoder=mlp"
    if verb == "sweep":
        yield "--shard=0/1000"


def paths_of(arguments, configs):
    """What a command reads, and what it writes."""
    named = vars(arguments).copy()
    written = [named.pop(name, None) for name in OUTPUTS]
    if configs:
        written.append(named.pop("workdir") or loading.default_workdir(arguments.config or loading.DEFAULT))
    read = [each for value in named.values() for each in (value if isinstance(value, list) else [value])]
    for config in configs:
        sources = config.train.warm_start, config.loss.cogtree_run, "" if arguments.data else config.data.path
        read += map(Path, filter(None, sources))
    return ([path.as_posix() for path in paths if isinstance(path, Path)] for paths in (read, written))


def form_of(arguments):
    return arguments.to or (implied_form(arguments.out) if arguments.out else "graphs")


def check_result(arguments, written, printed):
    for path in map(Path, written):
        assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, f"{path} is empty"
    if arguments.verb in ("train", "evaluate", "score", "sweep", "report"):
        assert "mR" in printed and re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed)
    if arguments.verb == "train":
        assert Results.is_finished(Path(written[-1]))
    if arguments.verb in ("predict", "convert") and form_of(arguments) == "graphs":
        lines = (arguments.out.read_text(encoding="utf-8") if arguments.out else printed).splitlines()
        assert any(json.loads(line)["relations"] for line in lines)


class Reader:
    """Follows one page."""

    def __init__(self, request, common_folder, trained):
        self._stand_ins = StandIns(request, common_folder, self._dbiased_in)
        self._trained = trained
        self._own_encoders = bool(request.node.get_closest_marker("slow"))
        self._never_made = set()

    def follow(self, language, text):
        if language == "sh":
            for words in doc_pages.commands(text):
                print("$", shlex.join(words))
                self._shell(words)
        elif language == "python":
            self._python(text)
        elif language == "json":
            json.loads(text)
        else:
            assert language in ("text", "bibtex"), f"cannot classify a block in {language!r}"

    def _needs_outside_data(self, names):
        return any(OUTSIDE_DATA.match(name) or name in self._never_made for name in names)

    def _python(self, text):
        if named := re.match(r"# (\w+\.py)\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        names = [str(node.value) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
        if not self._needs_outside_data(names):
            for name in names:
                self._stand_ins.provide(name)
            exec(text, {"__name__": "__main__"})

    def _shell(self, words):
        line = " ".join(words)
        if words[0] == "dbiased":
            self._dbiased(words[1:-2] if words[-2:] == [">", "/dev/null"] else words[1:])
        elif words[:2] == ["python", "launch.py"]:
            self._dbiased(words[2:])
        elif LAUNCHER.match(line):
            launched = line.partition("dbiased ")[2].removesuffix("&").replace("$SLURM_ARRAY_TASK_ID", "0")
            configs_of(parse(launched.split()))
        else:
            assert NOT_RUN.match(line), f"cannot classify `{line}`"

    def _dbiased_in(self, line, folder):
        with contextlib.chdir(folder):
            self._dbiased(line.split())

    def _dbiased(self, words):
        arguments = parse(words)
        for path in arguments.plugin:
            load_plugin(path)
        if "format" in arguments:
            FORMATS[arguments.format]
        configs = configs_of(arguments)
        read, written = paths_of(arguments, configs)
        if self._needs_outside_data(read):
            self._never_made.update(written)
            return
        for name in read:
            self._stand_ins.provide(name)
        if configs:
            words = [*words, *cuts(arguments.verb, configs[0], self._own_encoders)]
        # Several pages train the same run.
        key = None
        if arguments.verb == "train" and arguments.data:
            key = str(configs[0]), *read, *written, PreparedSet(arguments.data[0]).description.fingerprint
        if key in self._trained and not Path(written[-1]).exists():
            shutil.copytree(self._trained[key], written[-1])
            return
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
            assert main(words) == 0
        output.seek(0)
        check_result(arguments, written, output.read())
        if key:
            self._trained[key] = Path(written[-1]).resolve()


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    """A folder for what pages share, and the runs trained so far."""
    return tmp_path_factory.mktemp("common"), {}


@pytest.fixture
def reader(request, common, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    if not request.node.get_closest_marker("slow"):
        shrink_networks(monkeypatch)
    return Reader(request, *common)


@pytest.mark.parametrize(
    "page",
    [*PAGES, *(pytest.param(page, marks=pytest.mark.slow, id=f"{page}, own encoders") for page in PAGES)],
)
def test_the_page_can_be_followed(reader, page):
    for language, text in doc_pages.blocks(page):
        reader.follow(language, text)


@pytest.mark.parametrize(
    ("language", "text", "fault"),
    [
        ("sh", "curl example.org", "cannot classify"),
        ("bash", "dbiased train", "cannot classify"),
        ("sh", "dbiased prepare ~/vrd --format vdr", "no format 'vdr'"),
        ("sh", "dbiased train --config vrd:vctre", "unknown variant"),
        ("sh", "sbatch --wrap 'dbiased train --config.sed=1'", "no config field"),
        ("sh", "dbiased convert unheard-of.jsonl", "1 == 0"),
        ("python", "from dbiased_jax import Predicter", "Predicter"),
    ],
)
def test_a_faulty_block_is_noticed(reader, language, text, fault):
    with pytest.raises((Exception, SystemExit), match=fault):
        reader.follow(language, text)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in doc_pages.links(page):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), f"{page}: {link} leads nowhere"
        assert not anchor or anchor in doc_pages.anchors(target), f"{page}: {link} names no heading"


def test_the_reference_lists_every_exported_name_and_only_names_that_exist():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in dbiased_jax.__all__ if not re.search(rf"`{name}\b", text)] == []
    rows = re.findall(r"(?m)^\| `([a-z_.]+)` \| (.*?) \| \[", text)
    assert len(rows) > 15
    for name, described in rows:
        module = importlib.import_module(f"dbiased_jax.{name}")
        assert [each for each in re.findall(r"`(\w+)`", described) if not hasattr(module, each)] == []


def test_the_readmes_commands_give_the_held_out_figures(reader):
    reader._stand_ins.provide("labels.jsonl")
    unsplit = [line | {"split": None} for line in read_lines(Path("labels.jsonl"))]
    write_lines(Path("labels.jsonl"), unsplit)
    for _, text in doc_pages.blocks("README.md"):
        if "labels.jsonl" in text:
            reader.follow("sh", text.replace("dbiased score", "dbiased score --json scored.json"))
    scored, tested = (
        json.loads(Path(name).read_text()) for name in ("scored.json", "runs/mine/metrics.json")
    )
    assert scored["images"] == tested["images"] < len(unsplit)
    assert scored["metrics"]["Mean"] == pytest.approx(tested["metrics"]["Mean"])


@pytest.mark.usefixtures("published_owl")
def test_the_readme_shows_what_its_example_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/first_graph.py"))
    assert next(doc_pages.blocks("README.md")) == ("text", capsys.readouterr().out)
