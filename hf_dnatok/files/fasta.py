"""FASTA. The scanner can stop at any byte, so a chromosome on one line is never held twice."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from hf_dnatok.files import alphabet, batch, scanning
from hf_dnatok.files.alphabet import UPPER_CASE, WIDE, copy_bases, is_letter
from hf_dnatok.files.scanning import BASES, COUNT, CR, LF, LINE, MODE, NAME_BYTES, SPACE, TAB
from hf_dnatok.kernels.fields import LOWER_A
from hf_dnatok.runtime.jit import inlined, jit

_LINE_START, _AFTER_CR, _BEFORE_NAME, _NAME, _IGNORED, _POSITION, _SEQUENCE = range(7)
_HEADER, _SEMICOLON, _HASH, _ZERO, _NINE = b">;#09"


@inlined
def _copy_lines(
    text: np.ndarray, end: int, width: int, letters: np.ndarray, bases: np.ndarray, size: int
) -> int:
    """Copy the lines after the one that ends at `end` while each has `width` letters. Returns how many.

    No line has to be read to find the next, so the processor works on several at once.
    """
    if width > WIDE or end == len(text):
        return 0
    case, crlf, lines = np.uint8(letters[LOWER_A] | UPPER_CASE), int(text[end] == CR), 0
    while end + 2 + WIDE <= len(text) and text[end + crlf] == LF and (not crlf or text[end] == CR):
        source, target, others = np.uint64(end + 1 + crlf), np.uint64(size + lines * width), np.uint8(0)
        for i in range(WIDE):
            byte = text[source + np.uint64(i)]
            bases[target + np.uint64(i)] = byte & case
            others = np.uint8(others | ((np.uint8(i) < np.uint8(width)) & (not is_letter(byte))))
        if others:
            break
        end, lines = end + 1 + crlf + width, lines + 1
    return lines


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
    outcome, i = scanning.NEEDS_INPUT, 0
    while i < len(text):
        byte = text[i]
        starting = mode <= _AFTER_CR
        if letters[byte] and (starting or mode == _SEQUENCE):
            copied = copy_bases(text, i, letters, bases, size)
            i, size, mode = i + copied, size + copied, _SEQUENCE
            lines = _copy_lines(text, i, copied, letters, bases, size) if starting else 0
            if lines:
                i, size, line = (
                    i + lines * (copied + 1 + (text[i] == CR)),
                    size + lines * copied,
                    line + lines,
                )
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
                outcome = scanning.BATCH_FULL
                break
            base_offsets[count], name_offsets[count] = size, name_size
            count, mode = count + 1, _BEFORE_NAME
        elif starting and byte in (_SEMICOLON, _HASH):
            mode = _IGNORED
        elif mode != _SEQUENCE and _ZERO <= byte <= _NINE:
            mode = _POSITION  # GenBank numbers its lines; a digit anywhere else is refused.
        else:
            outcome = scanning.BAD_BYTE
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
    stream: BinaryIO, block: bytes, builder: scanning.Builder, letters: np.ndarray
) -> Iterator[batch.Batch]:
    """The records of `block`, which starts at a header, and of the rest of `stream`."""
    while block:
        text = np.frombuffer(block, np.uint8)
        while len(text):
            outcome, stop = builder.scan(_scan, text, letters)
            if outcome == scanning.BAD_BYTE:
                numbered = builder.state[MODE] == _POSITION
                raise builder.error("a digit is not sequence" if numbered else alphabet.refusal(text[stop]))
            if outcome == scanning.BATCH_FULL:
                yield builder.take()
            text = text[stop:]
        block = stream.read(scanning.BLOCK)
    yield builder.take()
