"""Runs the commands of the page on labelling that train nothing, on samples of the reader's own files."""

from pathlib import Path

from tests import doc_pages
from tests.builders import command
from tests.formats import samples


def test_the_page_draws_and_converts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = Path("shop")
    samples.label_studio(shop).rename(shop / "export.json")
    samples.graphs(shop).rename(shop / "labels.jsonl")
    samples.sgdet_annotate(shop)
    for name in "abc":
        samples.write_photo(shop / f"photos/first/{name}.jpg")

    scripts = [text for language, text in doc_pages.blocks("docs/labelling.md") if language == "sh"]
    for _, verb, *words in doc_pages.commands("\n".join(scripts).replace("~/", "")):
        if verb in ("draw", "convert"):
            assert command(verb, *words) == 0

    assert len(list(Path().glob("*/?.png"))) == 6
    assert "?d=photos/first/a.jpg" in Path("review.json").read_text(encoding="utf-8")
    assert Path("review.xml").is_file() and len(Path("annotated.jsonl").read_bytes().splitlines()) == 3
