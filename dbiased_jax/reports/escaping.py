"""Keeps a user's name text in each format that a report has."""

import re

from dbiased_jax.files.text_files import spell_out

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|$&~#]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "λ": "lambda", "μ": "mu", "σ": "sigma", "τ": "tau"}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # The \\ that ends a row would take a leading bracket or star for its own.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    **{sign: f"$\\{name}$" for sign, name in (_GREEK | {"Δ": "Delta", "±": "pm", "†": "dagger"}).items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",  # The default text font has no straight double quote.
}


def plain(text: str) -> str:
    """On one line, with control characters spelled out."""
    return spell_out(" ".join(text.split()))


def markdown(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", plain(text))


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in plain(text))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Doubled, they would join into another sign.


def latex_figure(text: str) -> str:
    return latex(text).replace("-", "$-$")


def csv_field(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    text = plain(text)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
