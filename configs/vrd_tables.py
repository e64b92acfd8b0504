"""The paper's tables on VRD PredCls: `dbiased sweep --config vrd_tables`.

As in the paper, DBiased-P has IEF weights unless a row names others. docs/results.md has the figures.
"""

from ml_collections import ConfigDict

_ENCODERS = {"motifs": "Motifs", "vctree": "VCTree", "transformer": "Transformer"}
_METHODS = {
    "tde": "TDE",
    "cogtree": "CogTree",
    "resampling": "resampling",
    "logit_adjustment": "logit adjustment",
    "ief": "DBiased-P",
    "isf": "DBiased-P, ISF",
}
_WEIGHTINGS = ("if", "isf", "ief")

Row = dict[str, str]


def _row(label: str, variants: str, baseline: str = "") -> Row:
    return {"label": label, "variants": variants, "baseline": baseline}


def _methods() -> list[Row]:
    rows = []
    for encoder, name in _ENCODERS.items():
        rows.append(_row(name, f"{encoder},plain"))
        for method, label in _METHODS.items():
            if (encoder, method) != ("transformer", "tde"):
                rows.append(_row(f"{name} + {label}", f"{encoder},{method}", name))
    return rows


def _weightings() -> list[Row]:
    rows = [_row("Unweighted", "motifs,plain")]
    for weighting in _WEIGHTINGS:
        name = weighting.upper()
        rows.append(_row(name, f"motifs,{weighting},single", "Unweighted"))
        rows.append(_row(f"DBiased-P, {name}", f"motifs,{weighting}", name))
    return rows


def _ablations() -> list[Row]:
    return [
        _row("Unweighted", "motifs,plain"),
        _row("Without KL", "motifs,ief,no_kl", "Unweighted"),
        _row("HardR", "motifs,ief,hard_r", "Without KL"),
        _row("TailR", "motifs,ief,tail_r", "Unweighted"),
        _row("DBiased-P", "motifs,ief", "Without KL"),
    ]


def _kl_weights() -> list[Row]:
    rows = []
    for weighting in _WEIGHTINGS:
        name = f"{weighting.upper()}, λ = "
        for weight in (0, 0.25, 0.5, 1, 2):
            setting = {0: ",no_kl", 0.5: ""}.get(weight, f",loss.kl_weight={weight}")
            rows.append(_row(f"{name}{weight}", f"motifs,{weighting}{setting}", f"{name}0" if weight else ""))
    return rows


def _beyond() -> list[Row]:
    best = {"label": "vrd_best", "base": "vrd_best", "baseline": "Motifs + DBiased-P, ISF"}
    return [_row("Motifs", "motifs,plain"), _row("Motifs + DBiased-P, ISF", "motifs,isf", "Motifs"), best]


def get_config() -> ConfigDict:
    tables = [
        {"title": "Methods on VRD, after the paper's Table I", "rows": _methods()},
        {"title": "Weightings on VRD, after the paper's Table III", "rows": _weightings()},
        {"title": "Ablations on VRD, after the paper's Table IV", "rows": _ablations()},
        {
            "title": "The weight of the KL term on VRD, after the paper's Fig. 6",
            "rows": _kl_weights(),
            "seeds": (0,),
        },
        {"title": "Beyond the paper, on VRD", "rows": _beyond()},
    ]
    return ConfigDict({"base": "vrd", "seeds": (0, 1, 2), "tables": tables})
