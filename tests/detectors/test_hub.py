import logging
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.pretrained import hub


class Refusal(OSError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.response = SimpleNamespace(status_code=status)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """An empty cache, and a hub whose models have only the older kind of weights."""
    requests = []

    def download(source, name, revision):
        requests.append((name, revision))
        if name != hub.OLD_WEIGHTS:
            raise Refusal(503 if source == "someone/busy" else 404)
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize("source", [hub.DETR, hub.OWL])
def test_a_published_model_comes_from_its_pinned_commit_and_then_from_the_cache(
    asked, tmp_path, source, caplog
):
    def store(commit):
        (model / "snapshots" / commit).mkdir(parents=True)
        (model / "snapshots" / commit / hub.OLD_WEIGHTS).write_text(commit)

    model, pinned = tmp_path / f"models--{source.replace('/', '--')}", hub.REVISIONS[source]
    store("later")
    (model / "refs").mkdir()
    (model / "refs/main").write_text("later")
    with caplog.at_level(logging.INFO):
        hub.locate(source, hub.OLD_WEIGHTS)
    assert f"Fetching {hub.OLD_WEIGHTS} of {source}" in caplog.text
    store(pinned)
    assert hub.find(source, hub.WEIGHTS, hub.OLD_WEIGHTS).read_text() == pinned
    assert asked == [(hub.OLD_WEIGHTS, pinned)]


def test_an_absent_file_is_told_from_a_hub_that_fails(asked):
    assert hub.find("someone/model", hub.WEIGHTS, hub.OLD_WEIGHTS).name == hub.OLD_WEIGHTS
    assert hub.find("someone/model", "vocab.json") is None
    with pytest.raises(InputError, match=r"config\.json: the hub has no such file"):
        hub.locate("someone/model", hub.CONFIG)
    with pytest.raises(InputError, match=r"Cannot fetch someone/busy .* status 503"):
        hub.find("someone/busy", hub.WEIGHTS, hub.OLD_WEIGHTS)
