"""The bit fields, table columns and named tuples that the compiler, the kernels and the passes share."""

from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.kernels.simd import BLOCK, bits_of, lane_of, load, reinterpret, spread, store

Array = Any  # a NumPy or CuPy array
uint8: Any = np.uint8
int16: Any = np.int16
int32: Any = np.int32
uint32: Any = np.uint32
int64: Any = np.int64
float32: Any = np.float32
ix: Any = np.uint64  # casts an index to unsigned, so that Numba does not test whether it is negative

# Each engine compiles the kernels with its own values of these three.
WIDTH = 1  # threads that run in lockstep (a warp), and so should touch neighbouring addresses
LANES = 1  # independent scans that one thread interleaves to hide the latency of its loads
VECTORS = False  # whether to take the vector form, which needs a CPU that can permute 64 bytes at once

A, C, G, T, N, BLANK = b"ACGTN "
NEWLINE, LOWER_A, LETTERS = 10, 97, 26
CASE_BIT = 32  # set in a lower-case letter
BOUNDARY = np.uint8(255)  # a byte that UTF-8 never has; it resets the automaton to state 0
REVERSED, UNMAPPED = np.uint8(1), np.uint8(2)  # the marks that `gather_rows` reads and writes for a row

# A step is the automaton's result at one byte: `state << LENGTH_BITS | length of the token that starts here`.
LENGTH_BITS = 11
LENGTH_MASK = (1 << LENGTH_BITS) - 1
MAX_STATES = 1 << 20
# A piece is a stretch of text that the normalizer sees alone, such as the text after an added token.
FRESH_COLUMN = 256  # the column of the virtual byte "a piece starts here"

# A state's output is a token id in the low bits, and these flags above it.
ID_BITS = 23
ID_MASK = (1 << ID_BITS) - 1
PREFIXED = 1 << 23  # the token starts with a character that the normalizer inserted
SILENT = 1 << 24  # emit no token
GLUE = 1 << 25  # a silent byte that belongs to the span of the next token
FRESH = 1 << 26  # a new piece starts after this token
REFUSE = 1 << 27  # only Rust can encode this row
SUSPECT = 1 << 28  # an unknown token that would be known in another case, or with T and U swapped
UNIT = 1 << 29  # one byte long, and likely to be followed by more tokens with the same flags
KMER_OVERLAP = 1 << 30  # an overlapping k-mer, whose span is not the distance to the next
RARE = SILENT | FRESH | REFUSE | SUSPECT | UNIT | KMER_OVERLAP  # which the walk's fastest loop cannot handle

# Flags that only a chunk of byte-level text has.
UNNORMALIZED = 1 << 31  # NFC may change it
MULTIBYTE = 1 << 32  # it is not all ASCII

# Stands for the end of a chunk's first span if all its tokens are consecutive bytes. No other span is stored.
SINGLE_BYTES = -2

# A window is the run of a source row's tokens that goes into one output row. A pair has two, side by side.
ROW = 0  # the source row
SKIP = 1  # how many of its tokens come before the window
KEEP = 2  # how many are in it
WINDOW_FIELDS = 3
FIRST_SEQUENCE = -1  # stands in a template for the tokens of the first window
SECOND_SEQUENCE = -2

# The merge kernel reads symbols. A symbol below WORD_BREAK is a byte that may merge with its neighbours.
WORD_BREAK = 256  # ends a word and emits nothing
WHOLE_TOKEN = 257  # added to the id of a token that takes no part in merges


class AutomatonTables(NamedTuple):
    """`table[columns[byte] + state]` is the step at a byte, given the state to its right."""

    table: Array
    columns: Array  # where each byte's column starts; columns are contiguous, so rare ones stay out of cache
    outputs: Array  # the token id and flags of each state
    overlap: int  # the length of a KMER_OVERLAP token


class TokenBuffers(NamedTuple):
    """Where chunks write their tokens, each from its own SLOT."""

    ids: Array
    spans: Array  # each token's start and end within its row, flat; empty if spans are not wanted


class TokenIndex(NamedTuple):
    """Locates tokens in the buffers, which have gaps between chunks. Tokens are numbered across all rows."""

    row_chunks: Array  # the first chunk of each row, and then the number of chunks
    before: Array  # the number of tokens before each chunk, and then their total
    slots: Array  # the IDS_AT of each chunk


def bisect(bounds: Array, low: int, high: int, value: int) -> int:
    """Return the last index in `range(low, high)` whose bound is at most `value`, or `low` if none is."""
    while high - low > 1:
        middle = (low + high) >> 1
        if bounds[ix(middle)] <= value:
            low = middle
        else:
            high = middle
    return low


def bytes_at(text: Array, position: int, count: int) -> int:
    """Read up to 8 bytes as a little-endian number. The CUDA engine replaces this with wide loads."""
    word = 0
    for i in range(count):
        word |= int64(text[ix(position + i)]) << (8 * i)
    return word


def eight_bytes(cells: Array, start: int) -> int:
    """Read 8 bytes as one number. Not on CUDA."""
    return lane_of(reinterpret(load(cells, start, 8), int64), 0)


def bytes_within(cells: Array, start: int, low: int, count: int) -> int:
    """Return a bit for each of 64 bytes, set if it lies in `range(low, low + count)`. Not on CUDA."""
    return bits_of(load(cells, start, BLOCK) - low < count)


def fill_eight(plane: Array, start: int, value: int) -> None:
    """Set 8 cells: on a CPU with one vector store, which LLVM would not make of the loop."""
    if WIDTH == 1:
        store(plane, start, spread(value, 8))
    else:
        for i in range(8):
            plane[ix(start + i)] = value
