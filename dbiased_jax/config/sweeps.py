"""A sweep's config: tables whose rows are variants of one config, each trained with several seeds."""

import dataclasses
import re
from collections.abc import Sequence

import msgspec
from ml_collections import ConfigDict

from dbiased_jax.config import loading
from dbiased_jax.config.parts import METHODS
from dbiased_jax.config.variants import compatible, split
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.sweep_layout import Layout, RowLayout, TableLayout


class _Row(msgspec.Struct, forbid_unknown_fields=True):
    variants: str = ""
    label: str | None = None
    baseline: str | None = None
    base: str | None = None


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    rows: tuple[str | _Row, ...]
    seeds: tuple[int, ...] | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    base: str = "base"
    seeds: tuple[int, ...] = (0, 1, 2)
    variants: tuple[str | _Row, ...] = ()
    """The rows of a single table."""
    tables: tuple[_Table, ...] = ()


@dataclasses.dataclass(frozen=True)
class RowConfig:
    """Apart from the seed."""

    base: str
    variants: tuple[str, ...]
    """Names, or settings such as "loss.kl_weight=2"."""
    folder: str

    def config(self, overrides: Sequence[str]) -> ConfigDict:
        path, inherited = loading.locate(self.base)
        names = [name for name in self.variants if "=" not in name]
        names = [*compatible(split(inherited), names), *names]
        settings = [f"--config.{setting}" for setting in self.variants if "=" in setting]
        return loading.load(f"{path}:{','.join(names)}", [*overrides, *settings])

    def earlier(self, overrides: Sequence[str]) -> "tuple[str, RowConfig] | None":
        """The field that names the run on which this row's method builds, and that run's row."""
        loss = self.config(overrides).loss
        if (needed := METHODS[loss.method].earlier_run(loss)) is None:
            return None
        names = [needed.variant if name == loss.method else name for name in self.variants]
        names = [name for name in compatible(names, [needed.variant]) if not name.startswith("loss.method=")]
        if needed.variant in names:
            row = RowConfig(self.base, tuple(names), self.folder.replace(loss.method, needed.variant))
        else:
            row = RowConfig(self.base, (*names, needed.variant), f"{self.folder}-{needed.variant}")
        return f"loss.{needed.setting}", row


@dataclasses.dataclass(frozen=True)
class Sweep:
    layout: Layout
    rows_by_folder: dict[str, RowConfig]

    @classmethod
    def load(cls, name: str) -> "Sweep":
        path, file = loading.locate(name)[0], _read(name)
        rows_by_folder: dict[str, RowConfig] = {}
        tables = []
        for table in ((_Table(path.stem, file.variants),) if file.variants else ()) + file.tables:
            rows = [_Row(row) if isinstance(row, str) else row for row in table.rows]
            seeds = file.seeds if table.seeds is None else table.seeds
            if not rows or not seeds:
                raise InputError(f"{path}, table {table.title!r}: list at least one row and one seed.")
            labels = [row.label or row.variants or row.base or file.base for row in rows]
            laid_out: list[RowLayout] = []
            for row, label in zip(rows, labels, strict=True):
                row_config = _row_config(row, file.base)
                if rows_by_folder.setdefault(row_config.folder, row_config) != row_config:
                    raise InputError(
                        f"{path}: two different rows would share the folder {row_config.folder}."
                    )
                baseline = labels[0] if row.baseline is None and laid_out else row.baseline
                laid_out.append(RowLayout(label, row_config.folder, seeds, baseline or None))
            tables.append(TableLayout(table.title, tuple(laid_out)))
        layout = Layout(tuple(tables))
        layout.check(path)
        return cls(layout, rows_by_folder)


def _read(name: str) -> _File:
    """The config of a single run is a sweep over seeds."""
    path, variants = loading.locate(name)
    given, unapplied = loading.run_file(path, variants)
    if not loading.is_sweep(given):
        return _File(base=name, variants=("",))
    if unapplied:
        raise InputError(f"{path} takes no variants. List {unapplied!r} in its rows.")
    try:
        file = msgspec.convert(msgspec.to_builtins(given, enc_hook=ConfigDict.to_dict), _File)
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: {error}.") from None
    if not file.variants and not file.tables:
        raise InputError(f"{path} lists no runs. Fill `variants` or `tables`.")
    return file


def _row_config(row: _Row, base: str) -> RowConfig:
    variants = tuple(split(row.variants))
    if any(name.startswith("seed=") for name in variants):
        raise InputError(f"the row {row.variants!r} sets a seed. List seeds under `seeds`.")
    own_base = [loading.default_workdir(row.base or base).name] if row.base or not variants else []
    return RowConfig(row.base or base, variants, re.sub(r"[^\w.=+-]", "_", "-".join([*own_base, *variants])))
