"""The bit fields and record layouts that the compiler, the kernels and the passes share."""

from typing import Any

import numpy as np

Array = Any  # of NumPy or of CuPy
uint8: Any = np.uint8
int16: Any = np.int16
int32: Any = np.int32
uint32: Any = np.uint32
int64: Any = np.int64
float32: Any = np.float32
ix: Any = np.uint64  # an unsigned index spares Numba its wrap-around test

# Each engine compiles the kernels with its own values of these two.
WIDTH = 1  # threads that run in lockstep, and so should touch neighbouring addresses
LANES = 1  # independent scans that one thread interleaves to hide the latency of its loads

# A step is what the automaton knows at one byte: its state, above the length of the token starting there.
LENGTH_BITS = 11
LENGTH_MASK = (1 << LENGTH_BITS) - 1
MAX_STATES = 1 << 20
BOUNDARY = np.uint8(255)  # never part of UTF-8; it takes the automaton back to state 0
A, C, G, T, N, BLANK = b"ACGTN "
LOWER_A, LETTERS = 97, 26
CASE_BIT = 32  # which is set in a lower-case letter
PAIRS = 256  # where the codes of two bytes follow those of one
GLUE_AHEAD = 2  # bytes whose codes have GLUE, which make sure that such a byte before them has it too
FRESH_COLUMN = 256  # the column of the virtual byte "a piece of text starts here"

# A state's output is a token id below these flags.
ID_MASK = (1 << 23) - 1
PREFIXED = 1 << 23  # the token starts with a character that the normalizer put in
SILENT = 1 << 24  # emit nothing
GLUE = 1 << 25  # a silent byte that belongs to the span of the next token
FRESH = 1 << 26  # a new piece of text starts after this token
REFUSE = 1 << 27  # only Rust can encode this row
SUSPECT = 1 << 28  # an unknown token that other preparation would have saved
UNIT = 1 << 29  # one byte long, and likely to be followed by more of its like
WIDE = 1 << 30  # an overlapping k-mer, whose span is longer than its step
RARE = SILENT | FRESH | REFUSE | SUSPECT | UNIT

# The lines of the table of rows, which has a column for each row and one more.
ROW_START = 0
ROW_CUT = 1  # its tokens start before here, but may depend on all of it
ROW_STOP = 2
FIRST_CHUNK = 3
FIRST_SLOT = 4
ROW_FIELDS = 5

# The columns of a chunk's record. Positions index the text.
ORIGIN = 0  # where its row starts
START = 1  # tokens that start from here ...
STOP = 2  # ... to here are this chunk's
LIMIT = 3  # how far right it may read
SLOT = 4  # where its tokens go in the token buffer
COUNT = 5
FLAGS = 6  # the flags of its tokens, or-ed
PENDING = 7  # why the next round encodes it, or 0
DIRTY = 8  # whether it needs the automaton
STEP_IN = 9  # the step that it assumed at STOP, or GUESS
STEP_OUT = 10  # the step that it found at START
ENTRY = 11  # twice the distance from START to its first token, plus 1 if a piece starts there; or GUESS
EXIT = 12  # the same for the first token after STOP
SPAN_START = 13  # where the span of the token after its last one starts, or GUESS if further left
IDS_AT = 14  # where its ids are in the token buffer; or inverted, where their bytes are in the text
WALKED = 15  # while it is staged: how far its first COUNT tokens reach ...
GOAL = 16  # ... and where its STOP lies, which at other times is 0
CHUNK_FIELDS = 17
GUESS = -1
# In place of the end of a chunk's first span: each of its tokens is the next byte, and has no span written.
SINGLE_BYTES = -2

# Why a chunk is pending. These bits lie below the flags of tokens, with which they are reported.
NEW = 1
WRONG_STEP = 2
WRONG_ENTRY = 4

# Which dirty chunks are scanned to map their entries to their exits.
NO_CHUNKS = 0
REPEATS = 1
ALL_CHUNKS = 2

# An output row is laid out from windows of source rows, and from the parts of a template.
ROW = 0  # a window's columns, for the first sequence; those of the second follow
SKIP = 1
KEEP = 2
WINDOW_FIELDS = 3
FIRST_SEQUENCE = -1  # a template part's id, where it stands for a sequence
SECOND_SEQUENCE = -2

# The merge kernel reads symbols: a letter's number below BREAK, or an id plus ATOM for a finished token.
BREAK = 256  # ends a word and emits nothing
ATOM = 257
WORD_START = 1 << 30  # added to a letter
ID_BITS = 23
PLACE_BITS = 11  # of a position in a piece, below the rank of the merge there

# The classes of characters in byte-level text.
OTHER = 0
LETTER = 1
NUMBER = 2
SPACE = 3
DIGIT = 4  # a number that is split off before the rest
INVALID = 5
END = 6  # of the row, or an added token
CHECK = 8  # added to the class of a byte that needs a closer look


def bytes_at(text: Array, p: int, count: int) -> int:
    """Up to 8 bytes as one number, the first lowest. The CUDA engine has its own form, with wide loads."""
    word = 0
    for i in range(count):
        word |= int64(text[ix(p + i)]) << (8 * i)
    return word


def fill_eight(plane: Array, start: int, value: int) -> None:
    """The CPU engine has its own form, with one wide store, which Numba would not make of this."""
    for i in range(8):
        plane[ix(start + i)] = value
