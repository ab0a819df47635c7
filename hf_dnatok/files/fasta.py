"""FASTA. The scanner can stop at any byte, so a chromosome on one line is never held twice."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from hf_dnatok.engines.jit import jit
from hf_dnatok.files import alphabet, batch, fastx
from hf_dnatok.files.fastx import BASES, COUNT, CR, LF, LINE, MODE, NAME_BYTES, SPACE, TAB, copy_bases

_LINE_START, _AFTER_CR, _BEFORE_NAME, _NAME, _IGNORED, _POSITION, _SEQUENCE = range(7)
_HEADER, _SEMICOLON, _HASH, _ZERO, _NINE = b">;#09"


@jit
def _scan(
    text: np.ndarray,
    letters: np.ndarray,
    enough_bases: int,
    state: np.ndarray,
    bases: np.ndarray,
    base_offsets: np.ndarray,
    names: np.ndarray,
    name_offsets: np.ndarray,
) -> tuple[int, int]:
    """Read `text` into the batch. Returns why it stopped, and where."""
    count, size, name_size, line, mode = state
    outcome, i = fastx.NEEDS_INPUT, 0
    while i < len(text):
        byte = text[i]
        starting = mode <= _AFTER_CR
        if letters[byte] and (starting or mode == _SEQUENCE):
            copied = copy_bases(text, i, letters, bases, size)
            i, size, mode = i + copied, size + copied, _SEQUENCE
            continue
        if byte == LF:
            line += mode != _AFTER_CR
            mode = _LINE_START
        elif byte == CR:
            line, mode = line + 1, _AFTER_CR
        elif mode == _IGNORED:
            pass
        elif byte in (SPACE, TAB):
            if mode == _NAME:
                mode = _IGNORED
            elif mode == _POSITION:
                mode = _SEQUENCE
        elif mode in (_BEFORE_NAME, _NAME):
            names[name_size] = byte
            name_size, mode = name_size + 1, _NAME
        elif starting and byte == _HEADER:
            if size >= enough_bases or count == len(base_offsets) - 1:
                outcome = fastx.BATCH_FULL
                break
            base_offsets[count], name_offsets[count] = size, name_size
            count, mode = count + 1, _BEFORE_NAME
        elif starting and byte in (_SEMICOLON, _HASH):
            mode = _IGNORED
        elif mode != _SEQUENCE and _ZERO <= byte <= _NINE:
            mode = _POSITION  # GenBank numbers its lines; a digit anywhere else is refused.
        else:
            outcome = fastx.BAD_BYTE
            break
        i += 1
    state[COUNT], state[BASES], state[NAME_BYTES], state[LINE], state[MODE] = (
        count,
        size,
        name_size,
        line,
        mode,
    )
    return outcome, i


def read(
    stream: BinaryIO, block: bytes, builder: fastx.Builder, letters: np.ndarray
) -> Iterator[batch.Batch]:
    """The records of `block`, which starts at a header, and of the rest of `stream`."""
    while block:
        text = np.frombuffer(block, np.uint8)
        while len(text):
            outcome, stop = _scan(text, letters, batch.BASES, *builder.arrays(len(text)))
            if outcome == fastx.BAD_BYTE:
                numbered = builder.state[MODE] == _POSITION
                raise builder.error("a digit is not sequence" if numbered else alphabet.refusal(text[stop]))
            if outcome == fastx.BATCH_FULL:
                yield builder.take()
            text = text[stop:]
        block = stream.read(fastx.BLOCK)
    yield builder.take()
