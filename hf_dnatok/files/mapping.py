"""Files that are read in place, so that processes share their pages."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.files.source import FormatError


class Mapped(NamedTuple):
    path: Path
    data: np.ndarray
    status: os.stat_result | None = None
    """The file as it was mapped. None if nobody else can reach it."""

    def intact(self) -> np.ndarray:
        """The bytes, unless the file was written over: reading past its new end would kill the process."""
        with contextlib.suppress(OSError):
            now = os.stat(self.path)
            if self.status and now.st_size != len(self.data) and os.path.samestat(now, self.status):
                raise FormatError(f"{self.path}: the file has changed since it was opened; open it again")
        return self.data


def map_file(path: Path) -> Mapped:
    """Unlike `mmap`, this keeps no descriptor, so thousands of files can be open."""
    with pa.memory_map(str(path)) as file:
        return Mapped(path, np.frombuffer(memoryview(file.read_buffer()).toreadonly(), np.uint8), path.stat())
