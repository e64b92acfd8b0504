import re
from pathlib import Path

import pytest

from tests.builders import command


def test_the_version_is_a_release_of_the_changelog(capsys):
    with pytest.raises(SystemExit) as stop:
        command("--version")
    assert stop.value.code == 0
    [version] = re.findall(r"^dbiased (\d+\.\d+\.\d+)$", capsys.readouterr().out)
    assert version in (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
