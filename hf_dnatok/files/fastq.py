"""FASTQ, wrapped or not. The scanner takes whole records, and leaves a partial one for the next call."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from hf_dnatok.files import alphabet, batch, scanning
from hf_dnatok.files.alphabet import copy_bases
from hf_dnatok.files.scanning import BASES, COUNT, CR, LF, LINE, NAME_BYTES, SPACE, TAB
from hf_dnatok.runtime.jit import inlined, jit

_AT, _PLUS = b"@+"
_RECORD, _NO_HEADER, _OTHER_TITLE, _QUALITY_LENGTH = range(3, 7)
_FAULTS = {
    scanning.NEEDS_INPUT: "the file ends inside this record, or its quality is shorter than its sequence",
    _NO_HEADER: "expected a FASTQ header, which starts with @",
    _OTHER_TITLE: "the + line of this record names another read than its @ line",
    _QUALITY_LENGTH: "the quality and the sequence of this record differ in length",
}


@inlined
def _line(text: np.ndarray, start: int) -> tuple[int, int]:
    """Where the line's content ends, without trailing blanks, and where the next line starts."""
    end = start
    while end + 16 <= len(text):  # A loop without an exit is vectorized.
        piece, lowest = text[end : end + 16], np.uint8(255)
        for i in range(16):
            lowest = min(lowest, piece[i])
        if lowest <= CR:
            break
        end += 16
    while end < len(text) and text[end] != LF and text[end] != CR:
        end += 1
    following = end + 1 + (end + 1 < len(text) and text[end] == CR and text[end + 1] == LF)
    while end > start and text[end - 1] <= SPACE:
        end -= 1
    return end, following


@inlined
def _record(
    text: np.ndarray, i: int, letters: np.ndarray, bases: np.ndarray
) -> tuple[int, int, int, int, int]:
    """Read the record at `i`: the outcome, where it stopped, its lines, its bases and its title's end."""
    title = i + 1
    title_end, i = _line(text, i)
    lines, size = 1, 0
    while i < len(text) and text[i] != _PLUS:
        copied = copy_bases(text, i, letters, bases, size)
        i, size = i + copied, size + copied
        if i < len(text) and text[i] in (SPACE, TAB):
            i += 1
        elif i < len(text) and text[i] not in (LF, CR):
            return scanning.BAD_BYTE, i, lines, 0, 0
        else:
            lines, i = lines + 1, _line(text, i)[1]
    repeat = i + 1
    repeat_end, i = _line(text, i)
    lines += 1
    if i > len(text):
        return scanning.NEEDS_INPUT, i, 0, 0, 0
    if repeat_end > repeat:  # It may repeat the title, or only its first words.
        shared_end = title + repeat_end - repeat
        if shared_end > title_end or text[shared_end] > SPACE:
            return _OTHER_TITLE, i, 0, 0, 0
        for j in range(repeat_end - repeat):
            if text[title + j] != text[repeat + j]:
                return _OTHER_TITLE, i, 0, 0, 0
    # A quality line may start with @ or +, so only its length says where it ends.
    quality = 0
    while quality < size:
        end, following = _line(text, i)
        if following > len(text):
            return scanning.NEEDS_INPUT, i, 0, 0, 0
        quality, lines, i = quality + end - i, lines + 1, following
    if quality > size:
        return _QUALITY_LENGTH, i, 0, 0, 0
    return _RECORD, i, lines, size, title_end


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
    """Read `text`, which ends with a whole line, into the batch. Returns why it stopped, and where."""
    i = 0
    while i < len(text):
        if text[i] != _AT:
            end, following = _line(text, i)
            if end > i:
                return _NO_HEADER, i
            state[LINE] += 1
            i = following
            continue
        count = state[COUNT]
        if state[BASES] >= enough_bases or count == len(base_offsets) - 1:
            return scanning.BATCH_FULL, i
        outcome, stop, lines, size, title_end = _record(text, i, letters, bases[state[BASES] :])
        state[LINE] += lines
        if outcome != _RECORD:
            return outcome, stop if outcome == scanning.BAD_BYTE else i
        base_offsets[count], name_offsets[count] = state[BASES], state[NAME_BYTES]
        name, length = names[state[NAME_BYTES] :], 0
        for byte in text[i + 1 : title_end]:
            if byte > SPACE:
                name[length] = byte
                length += 1
            elif length:
                break
        state[COUNT] += 1
        state[BASES] += size
        state[NAME_BYTES] += length
        i = stop
    return scanning.NEEDS_INPUT, i


def read(
    stream: BinaryIO, block: bytes, builder: scanning.Builder, letters: np.ndarray
) -> Iterator[batch.Batch]:
    """The records of `block`, which starts at a header, and of the rest of `stream`."""
    unread = 0
    while True:
        more = stream.read(max(scanning.BLOCK, unread))  # Doubles while one record does not fit.
        block += more or b"\n"
        # A CR in the last place may be the first half of a line end.
        whole = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        text = np.frombuffer(block, np.uint8, whole)
        outcome = scanning.BATCH_FULL
        while outcome == scanning.BATCH_FULL:
            outcome, stop = builder.scan(_scan, text, letters)
            text = text[stop:]
            if outcome == scanning.BATCH_FULL:
                yield builder.take()
        if outcome == scanning.BAD_BYTE:
            raise builder.error(alphabet.refusal(text[0]))
        if outcome != scanning.NEEDS_INPUT or (len(text) and not more):
            raise builder.error(_FAULTS[outcome])
        if not more:
            yield builder.take()
            return
        block = block[whole - len(text) :]
        unread = len(block)
