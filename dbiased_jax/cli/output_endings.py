"""The form that the ending of `--out` implies, and the refusal of an ending that promises another."""

from pathlib import Path

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.writers.base import WRITERS

_ANY_FORM = ".txt"
"""Every form is plain text."""
_PICTURES = photos.EXTENSIONS | {".svg", ".pdf", ".eps", ".mp4", ".mov", ".mkv", ".avi", ".webm"}
_NOT_WRITTEN = _PICTURES | {
    *(".csv", ".tsv", ".xls", ".xlsx", ".ods", ".parquet", ".arrow", ".feather", ".db", ".sqlite"),
    *(".htm", ".html", ".md", ".tex", ".rtf", ".doc", ".docx", ".odt", ".pptx", ".yaml", ".yml", ".toml"),
    *(".gexf", ".gml", ".gxl", ".ttl", ".rdf", ".nt", ".jsonld", ".cypher", ".mmd"),
    *(".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".pt", ".pth", ".onnx", ".tfrecord"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz", ".7z"),
}


def implied_form(out: Path) -> str:
    return next((name for name, form in WRITERS.items() if out.suffix.lower() in form.suffixes), "graphs")


def check_ending(out: Path, name: str) -> None:
    """An ending that promises nothing, such as .out, suits every form."""
    suffix = out.suffix.lower()
    fitting = [other for other, form in WRITERS.items() if suffix in form.suffixes + form.general_suffixes]
    if name in fitting or suffix == _ANY_FORM or not (fitting or suffix in _NOT_WRITTEN):
        return
    form = WRITERS[name]
    ending = next(iter(form.suffixes + form.general_suffixes), _ANY_FORM)
    if fitting:
        remedy = f"or pass --to {' or --to '.join(fitting)}."
    else:
        others = (each.suffixes[0] for other, each in WRITERS.items() if each.suffixes and other != name)
        remedy = f"or for another form in one of {', '.join(others)}. No form is written as {suffix}."
    if suffix in _PICTURES:
        remedy += " For pictures, use `predict --draw` or `draw`."
    raise InputError(
        f"--out {out} ends in {suffix}, but would hold the form {name!r}. End the name in {ending}, {remedy}"
    )
