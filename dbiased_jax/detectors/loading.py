"""From what a user names, or a run has recorded, to a detector with its weights."""

import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.detector import DETECTORS, Detector
from dbiased_jax.detectors.labelled_photos import LabelledPhotos

DEFAULT = "detr"


def load_detector(
    name: str = DEFAULT, *, wanted: Sequence[str] | None = None, vectors: Any = None, **settings: Any
) -> Detector:
    """`name` is a kind, a hub id, folder or file that one kind recognises, or both as "kind:source".

    A detector that can find any names looks for the `wanted` ones. The others keep their own classes.
    `vectors` are the text vectors of those names, where the caller has them.
    """
    kind, source, checked = _resolve(str(name), None, settings, wanted)
    detector = kind.load(source, checked)
    return detector if wanted is None else detector.looking_for(wanted, vectors)


def detector_for_set(name: str, photos: LabelledPhotos, scratch: Path, **settings: Any) -> Detector:
    """Like `load_detector`, but a kind that learns from the photos does so now."""
    kind, source, checked = _resolve(name, None, settings, photos.classes)
    return kind.for_set(source, checked, photos, scratch)


def reload_detector(
    identity: Mapping[str, Any] | None,
    source: str | None = None,
    wanted: Sequence[str] | None = None,
    vectors: Any = None,
) -> Detector:
    """The detector that has a recorded identity. `source` says where its weights are.

    Without an identity any detector will do, and it is loaded for the `wanted` names.
    """
    if not identity:
        return load_detector(source or DEFAULT, wanted=wanted, vectors=vectors)
    settings = {key: value for key, value in identity.items() if key not in ("kind", "weights")}
    kind, place, checked = _resolve(str(source or ""), identity["kind"], settings)
    detector = kind.load(place, checked)
    if detector.identity != identity:
        raise InputError(
            f"The model was trained on features of {identity}, but {source or identity['kind']} gives "
            f"those of {detector.identity}. Use the same detector: name it with --detector."
        )
    return detector if wanted is None else detector.looking_for(wanted, vectors)


def _recognise(source: str) -> str:
    kinds, obstacle = [], ""
    for kind in DETECTORS:
        try:
            kinds += [kind] if DETECTORS[kind].recognises(source) else []
        except InputError as error:  # Another kind may not need the file that this one cannot get.
            obstacle = f" {error}"
    if len(kinds) != 1:
        raise InputError(
            f"There is {'more than one kind of' if kinds else 'no known'} detector at {source}. Give a kind "
            f"({', '.join(kinds or DETECTORS)}), a hub id, folder or file of one, or KIND:PATH.{obstacle}"
        )
    return kinds[0]


def _resolve(
    name: str, expected_kind: str | None, settings: Mapping[str, Any], wanted: Sequence[str] | None = None
) -> tuple[type[Detector], str | None, Any]:
    kind, _, source = name.partition(":")
    if kind not in DETECTORS:
        kind, source = expected_kind or _recognise(name), name
    given = {} if wanted is None else DETECTORS[kind].settings_for(wanted)
    given |= {key: value for key, value in settings.items() if value is not None}
    try:
        checked = msgspec.convert(given, DETECTORS[kind].Settings)
    except msgspec.ValidationError as error:
        raise InputError(
            f"The detector {kind!r} cannot take the settings {reprlib.repr(given)}: {error}."
        ) from error
    return DETECTORS[kind], source or None, checked
