"""Time other tokenizers, each in a new process, since tokenizers 1.0 cannot be imported beside 0.2x.

Packages that must stay out of the environment are installed on first use, in the folder HF_DNATOK_PEERS.
"""

import functools
import hashlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

TOKENIZERS_1 = "tokenizers 1.0"
Batches = Sequence[list[str]]


def installed(requirement: str) -> Path:
    """Return a folder that holds one package."""
    root = os.environ.get("HF_DNATOK_PEERS") or platformdirs.user_cache_dir("hf_dnatok-peers")
    folder = Path(root, requirement)
    if not folder.exists():
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, requirement]
        subprocess.run(command, check=True)
    return folder


def digest(rows: Iterable[Any]) -> str:
    return hashlib.sha256(np.concatenate([np.asarray(row, np.int64) for row in rows])).hexdigest()


def timed(
    encode: Callable[[Any], Any], ids_of: Callable[[Any], Any], batches: Batches
) -> tuple[list[float], str]:
    """Encode each batch once. Return (the seconds of all but the first, a digest of all ids)."""
    seconds, digests = [], []
    for batch in batches:
        batch = [row.encode().decode() for row in batch]  # a string keeps its UTF-8 once asked for it
        start = time.perf_counter()
        result = encode(batch)
        seconds.append(time.perf_counter() - start)
        digests.append(digest(ids_of(result)))
        del result
    return seconds[1:], "".join(digests)


def _tokenizers_1(path: str) -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(path).compile().encode_batch
    bare = functools.partial(encode, add_special_tokens=False, padding=None, truncation=None)
    return bare, lambda encodings: (encoding.ids for encoding in encodings)


def _gigatoken(path: str) -> tuple[Any, Any]:
    import gigatoken

    return gigatoken.Tokenizer(path).encode_batch, lambda rows: rows.tolist()


_LOADERS = {TOKENIZERS_1: _tokenizers_1, "gigatoken": _gigatoken}


def time_peer(name: str, path: str, jobs: Sequence[Batches]) -> list[tuple[list[float], str]]:
    """Return `timed` for each job, by a new tokenizer from the `tokenizer.json` at `path`."""
    extra = {"PYTHONPATH": str(installed("tokenizers==1.0.1"))} if name == TOKENIZERS_1 else {}
    command, job = [sys.executable, "-P", __file__], pickle.dumps((name, path, jobs))
    done = subprocess.run(command, input=job, stdout=subprocess.PIPE, env=os.environ | extra, check=True)
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    name, path, jobs = pickle.load(sys.stdin.buffer)
    pickle.dump([timed(*_LOADERS[name](path), batches) for batches in jobs], sys.stdout.buffer)
