"""Where the optional reference data lies. Tests that read it carry `needs_shared`."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("HF_DNATOK_SHARED", Path(__file__).parents[2] / "shared"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is not there")
