"""Scalars for TensorBoard.

tensorboardX's own writer works in a thread that dies on a full disk, after which every call hangs.
"""

import logging
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import scalar

from dbiased_jax.runtime import hosts

logger = logging.getLogger(__name__)


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard drops what earlier attempts recorded from `first_step` on."""
        # It reads the files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._writes = hosts.is_writer()
        self._append(
            Event(file_version="brain.Event:2"),
            Event(step=first_step, session_log=SessionLog(status=SessionLog.START)),
        )

    def add(self, values: Mapping[str, float], step: int) -> None:
        summaries = (scalar(name.replace("@", "_at_"), value) for name, value in values.items())
        self._append(*(Event(step=step, summary=summary) for summary in summaries))

    def _append(self, *events: Event) -> None:
        if not self._writes:
            return
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for event in events:
                    event.wall_time = time.time()
                    content = event.SerializeToString()
                    # A TFRecord is a length and a content, each with its checksum.
                    for part in (struct.pack("<Q", len(content)), content):
                        file.write(part + struct.pack("<I", masked_crc32c(part)))
        except OSError as error:
            self._writes = False
            logger.warning("Cannot write %s: %s. Training goes on without it.", self._path, error.strerror)
