import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(script, *arguments, wait=False, **environment):
    """Run a script in a fresh process, which leaves calls to Rust as a user's does unless `wait`."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "HF_DNATOK_WAIT": str(int(wait))} | environment
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done
