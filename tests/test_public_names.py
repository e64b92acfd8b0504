"""The package uses other libraries only by their public names, and changes none of them."""

import ast
import re

import pytest

from tests.test_project import ROOT

# Python documents these as places for a program's own function.
HOOKS = {"sys.unraisablehook", "warnings.showwarning"}


def faults(source):
    found = re.findall(r"\b(?:jax|flax|optax|orbax|ocp)[\w.]*\._[a-z]\w*|\bjaxlib\b", source)
    nodes, imported = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported |= {alias.asname or alias.name.split(".")[0] for alias in node.names}
        if isinstance(node, ast.ImportFrom) and not (node.module or "").startswith("dbiased_jax"):
            found += [alias.name for alias in node.names if re.match("_[a-z]", alias.name)]
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr":
            target = ast.unparse(node.args[0])
        else:
            continue
        if target.split(".")[0] in imported and target not in HOOKS:
            found.append(target)
    return found


def test_no_source_file_reaches_into_jax_or_patches_a_library():
    paths = [
        path for part in ("dbiased_jax", "benchmarks", "examples") for path in (ROOT / part).rglob("*.py")
    ]
    found = {path: faults(path.read_text(encoding="utf-8")) for path in paths}
    assert found and not {path: names for path, names in found.items() if names}


@pytest.mark.parametrize(
    "source",
    [
        "from jax._src import distributed",
        "from jax import _src",
        "from jaxlib import _jax",
        "state = sys.modules.get('jax._src.distributed')",
        "import jax; jax.jit = print",
        "from PIL import Image; setattr(Image, 'open', print)",
    ],
)
def test_such_a_line_is_noticed(source):
    assert faults(source)
