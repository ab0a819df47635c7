"""FASTA and FASTQ. A compiled scanner for each copies names and bases from blocks of text into a batch."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.vectors import bytes_within, lowest_bit
from hf_dnatok.files import alphabet, batch, formats
from hf_dnatok.files.alphabet import STRIDE, UPPER_CASE, copy_bases, is_letter
from hf_dnatok.files.ranges import ByteRange, open_range
from hf_dnatok.files.source import FormatError, share_read
from hf_dnatok.kernels.fields import LOWER_A
from hf_dnatok.runtime.jit import Compiled, inlined, jit

SCAN_BYTES = 1 << 18
_CHROMOSOME = 1 << 28  # Room for a human one, so that it is not copied as it grows. Untouched pages are free.
_PREAMBLE = re.compile(rb"(?:\s++|[#;][^\r\n]*+)*+")
TAB, LF, CR, SPACE, _HEADER, _SEMICOLON, _HASH, _ZERO, _NINE, _AT, _PLUS = b"\t\n\r >;#09@+"

# The items of the array in which a scanner keeps its state between calls.
COUNT, SIZE, NAME_SIZE, LINE, MODE = range(5)
# The modes of the FASTA scanner. It can stop at any byte, so a chromosome on one line is never held twice.
_LINE_START, _AFTER_CR, _BEFORE_NAME, _NAME, _IGNORED, _POSITION, _SEQUENCE = range(7)
# Why a scanner returned.
NEEDS_INPUT, BATCH_FULL, BAD_BYTE, _RECORD, _NO_HEADER, _OTHER_TITLE, _QUALITY_LENGTH = range(7)
_FAULTS = {
    NEEDS_INPUT: "the file ends inside this record, or its quality is shorter than its sequence",
    _NO_HEADER: "expected a FASTQ header, which starts with @",
    _OTHER_TITLE: "the + line of this record names another read than its @ line",
    _QUALITY_LENGTH: "the quality and the sequence of this record differ in length",
}


@inlined
def _copy_lines(
    text: np.ndarray, end: int, width: int, letters: np.ndarray, bases: np.ndarray, size: int
) -> int:
    """Copy the FASTA lines after the one that ends at `end` while each has `width` letters; return how many.

    The start of each line is known in advance, so the processor works on several at once.
    """
    if width > STRIDE or end == len(text):
        return 0
    case, crlf, lines = np.uint8(letters[LOWER_A] | UPPER_CASE), int(text[end] == CR), 0
    while end + 2 + STRIDE <= len(text) and text[end + crlf] == LF and (not crlf or text[end] == CR):
        source, target, others = np.uint64(end + 1 + crlf), np.uint64(size + lines * width), np.uint8(0)
        for i in range(STRIDE):
            byte = text[source + np.uint64(i)]
            bases[target + np.uint64(i)] = byte & case
            others = np.uint8(others | ((np.uint8(i) < np.uint8(width)) & (not is_letter(byte))))
        if others:
            break
        end, lines = end + 1 + crlf + width, lines + 1
    return lines


@jit
def _scan_fasta(text: np.ndarray, letters: np.ndarray, enough_bases: int, arrays: tuple) -> tuple[int, int]:
    """Scan FASTA `text` into the batch. Return why the scan stopped, and where."""
    state, bases, base_offsets, names, name_offsets = arrays
    count, size, name_size, line, mode = state
    outcome, i = NEEDS_INPUT, 0
    while i < len(text):
        byte = text[i]
        starting = mode <= _AFTER_CR
        if letters[byte] and (starting or mode == _SEQUENCE):
            copied = copy_bases(text, i, letters, bases, size)
            i, size, mode = i + copied, size + copied, _SEQUENCE
            lines = _copy_lines(text, i, copied, letters, bases, size) if starting else 0
            if lines:
                i += lines * (copied + 1 + (text[i] == CR))
                size, line = size + lines * copied, line + lines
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
                outcome = BATCH_FULL
                break
            base_offsets[count], name_offsets[count] = size, name_size
            count, mode = count + 1, _BEFORE_NAME
        elif starting and byte in (_SEMICOLON, _HASH):
            mode = _IGNORED
        elif mode != _SEQUENCE and _ZERO <= byte <= _NINE:
            mode = _POSITION  # GenBank numbers its lines; a digit anywhere else is refused.
        else:
            outcome = BAD_BYTE
            break
        i += 1
    state[COUNT], state[SIZE], state[NAME_SIZE], state[LINE], state[MODE] = count, size, name_size, line, mode
    return outcome, i


@inlined
def _line(text: np.ndarray, start: int) -> tuple[int, int]:
    """Return where the line at `start` ends, without trailing blanks, and where the next one starts."""
    end = start
    while end + 64 <= len(text):
        line_ends = bytes_within(text, end, LF, 1) | bytes_within(text, end, CR, 1)
        if line_ends:
            end += lowest_bit(line_ends)
            break
        end += 64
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
    """Copy the bases of the FASTQ record at `i`. Return (outcome, stop, lines, bases, end of the title)."""
    title = i + 1
    title_end, i = _line(text, i)
    lines, size = 1, 0
    while i < len(text) and text[i] != _PLUS:
        copied = copy_bases(text, i, letters, bases, size)
        i, size = i + copied, size + copied
        if i < len(text) and text[i] in (SPACE, TAB):
            i += 1
        elif i < len(text) and text[i] not in (LF, CR):
            return BAD_BYTE, i, lines, 0, 0
        else:
            lines, i = lines + 1, _line(text, i)[1]
    repeat = i + 1
    repeat_end, i = _line(text, i)
    lines += 1
    if i > len(text):
        return NEEDS_INPUT, i, 0, 0, 0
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
            return NEEDS_INPUT, i, 0, 0, 0
        quality, lines, i = quality + end - i, lines + 1, following
    if quality > size:
        return _QUALITY_LENGTH, i, 0, 0, 0
    return _RECORD, i, lines, size, title_end


@jit
def _scan_fastq(text: np.ndarray, letters: np.ndarray, enough_bases: int, arrays: tuple) -> tuple[int, int]:
    """Scan the whole FASTQ records of `text` into the batch. Return why the scan stopped, and where."""
    state, bases, base_offsets, names, name_offsets = arrays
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
        if state[SIZE] >= enough_bases or count == len(base_offsets) - 1:
            return BATCH_FULL, i
        outcome, stop, lines, size, title_end = _record(text, i, letters, bases[state[SIZE] :])
        state[LINE] += lines
        if outcome != _RECORD:
            return outcome, stop if outcome == BAD_BYTE else i
        base_offsets[count], name_offsets[count] = state[SIZE], state[NAME_SIZE]
        name, length = names[state[NAME_SIZE] :], 0
        for byte in text[i + 1 : title_end]:
            if byte > SPACE:
                name[length] = byte
                length += 1
            elif length:
                break
        state[COUNT] += 1
        state[SIZE] += size
        state[NAME_SIZE] += length
        i = stop
    return NEEDS_INPUT, i


class _Scanned:
    """The arrays of the batch that a scanner is filling, and the scanner's state."""

    def __init__(self, path: Path, line: int, letters: np.ndarray) -> None:
        self.path, self.letters = path, letters
        self.state = np.zeros(5, np.int64)
        self.state[LINE] = line
        self.base_offsets, self.name_offsets = np.empty((2, batch.RECORDS + 1), np.int64)
        self._taken = 0
        self._renew()

    def _renew(self) -> None:
        # The next batch is likely to be like the last. Pooled memory costs no page faults.
        self.bases = CPU.empty(int(min(self.state[SIZE], batch.BASES)) * 5 // 4, np.uint8)
        self.names = np.empty(0, np.uint8)
        self.state[[COUNT, SIZE, NAME_SIZE]] = 0

    def scan(self, scanner: Compiled, text: np.ndarray) -> tuple[int, int]:
        """Run `scanner` on `text`. Return why it stopped, and where."""
        self.bases = _with_room(self.bases, self.state[SIZE], len(text))
        self.names = _with_room(self.names, self.state[NAME_SIZE], len(text))
        arrays = self.state, self.bases, self.base_offsets, self.names, self.name_offsets
        return scanner(text, self.letters, batch.BASES, arrays)

    def take(self) -> batch.Batch:
        """Return the records so far, and start on new arrays."""
        count = int(self.state[COUNT])
        self.base_offsets[count], self.name_offsets[count] = self.state[[SIZE, NAME_SIZE]]
        name_offsets, base_offsets = self.name_offsets[: count + 1], self.base_offsets[: count + 1]
        names = batch.strings(self.names[: self.state[NAME_SIZE]].copy(), name_offsets.copy())
        sequences = batch.strings(self.bases[: self.state[SIZE]], base_offsets.copy())
        try:
            names.validate(full=True)
        except pa.ArrowInvalid as error:
            raw = names.view(pa.large_binary()).to_pylist()
            row = next(i for i, name in enumerate(raw) if name.decode(errors="ignore").encode() != name)
            raise FormatError(
                f"{self.path}, record {self._taken + row + 1}: the name {raw[row]!r} is not UTF-8 text"
            ) from error
        self._taken += count
        self._renew()
        return batch.Batch(names, sequences)

    def error(self, reason: str) -> FormatError:
        """Return an error at the line where the scanner stopped."""
        return FormatError(f"{self.path}, line {self.state[LINE]}: {reason}")


def _with_room(array: np.ndarray, used: int, room: int) -> np.ndarray:
    """Return `array`, or a larger copy of it, with `room` bytes free after the first `used`."""
    if used + room <= len(array):
        return array
    least = _CHROMOSOME if used > batch.BASES else 0
    larger = np.empty(max(4 * len(array), used + room, least), np.uint8)
    larger[:used] = array[:used]
    return larger


def _batches(stream: BinaryIO, block: bytes, scanned: _Scanned) -> Iterator[batch.Batch]:
    """Yield the records of `block`, which starts at a header, and of the rest of `stream`."""
    is_fasta, more, buffer, held = block.startswith(b">"), True, bytearray(block), len(block)
    while more:
        wanted = max(SCAN_BYTES, held)  # This doubles until a FASTQ record fits.
        if len(buffer) < held + wanted:
            buffer = buffer[:held] + bytes(2 * wanted)
        read = stream.readinto(memoryview(buffer)[held : held + wanted])  # type: ignore[attr-defined]
        if not (more := read > 0):
            buffer[held], read = LF, 1
        held += read
        # FASTQ is scanned in whole lines. A CR in the last place may be the first half of a line end.
        end = held if is_fasta else buffer.rfind(LF, 0, held) + 1 or buffer.rfind(CR, 0, held - 1) + 1
        text, outcome = np.frombuffer(buffer, np.uint8, end), BATCH_FULL
        while outcome == BATCH_FULL:
            outcome, stop = scanned.scan(_scan_fasta if is_fasta else _scan_fastq, text)
            text = text[stop:]
            if outcome == BATCH_FULL:
                yield scanned.take()
        if outcome == BAD_BYTE:
            numbered = scanned.state[MODE] == _POSITION
            raise scanned.error("a digit is not sequence" if numbered else alphabet.refusal(text[0]))
        if outcome != NEEDS_INPUT or (len(text) and not more):
            raise scanned.error(_FAULTS[outcome])
        rest = buffer[end - len(text) : held]
        buffer[: len(rest)], held = rest, len(rest)
    yield scanned.take()


def opening(stream: BinaryIO) -> tuple[bytes, int]:
    """Return the first block of text after any blank lines and comments, and the number of its first line."""
    block = stream.read(max(SCAN_BYTES, 3)).removeprefix(codecs.BOM_UTF8)
    while _PREAMBLE.fullmatch(block) and (more := stream.read(SCAN_BYTES + len(block))):
        block += more
    start = next(_PREAMBLE.finditer(block)).end()
    return block[start:], len((block[:start] + b">").splitlines())


def read(path: Path, uppercase: bool, within: ByteRange | None = None) -> Iterator[batch.Batch]:
    """Yield the records of a FASTA or FASTQ file. Its first header says which it is."""
    with open_range(path, within) as stream:
        block, line = opening(stream)
        if block[:1] not in b">@":
            raise FormatError(
                f"{path}, line {line}: expected a FASTA header (>) or a FASTQ header (@) in UTF-8 text, "
                f"found {block[:20]!r}. Other formats are known by their suffix: {formats.MAIN_SUFFIXES}"
            )
        if block:
            for records in _batches(stream, block, _Scanned(path, line, alphabet.letters(uppercase))):
                yield records._replace(progress=share_read(stream))
