"""The lookup of k-mers in its vector form, for a CPU on which VECTORS is set."""

from hf_dnatok.kernels.fields import BLANK, GLUE, Array, int32, uint8, uint32
from hf_dnatok.kernels.simd import (
    ASCII,
    BLOCK,
    WORDS,
    Vector,
    bits_of,
    cast,
    gather,
    lane_numbers,
    load,
    load_part,
    lowest_bit,
    permute,
    reinterpret,
    spread,
    store,
    store_part,
    where,
)

MAX_VECTOR_SIZE = 8  # a k-mer, with its space if it has one, must fit in two words
_STRAY = 0x80  # in place of a base's code; also the bit that a byte beyond ASCII has
_GLUE = 0x40
_PACK = 1 << 24 | 1 << 18 | 1 << 12 | 1 << 6  # moves the codes in the four bytes of a word into the highest


def byte_codes(codes: Array) -> Vector:
    """Return the code of each ASCII byte, as the `table` that the functions below take."""
    table = load(codes, 0, ASCII)
    strays = where(table & GLUE == 0, spread(int32(_STRAY), ASCII), _STRAY | _GLUE)
    return cast(where(table < 4, table, strays), uint8)


def glue_end_in_blocks(text: Array, p: int, stop: int, table: Vector) -> int:
    """Do as `_glue_end` of kmer_lookup.py, 64 bytes at a time."""
    while p < stop:
        block = load_part(text, p, BLOCK, stop - p)
        others = bits_of(where(block < ASCII, permute(table, block), 0) & _GLUE == 0)
        if others:
            return min(p + lowest_bit(others), stop)
        p += BLOCK
    return stop


def _four_bases(block: Vector, first: int, table: Vector, k: int, hop: int) -> tuple[Vector, Vector]:
    """Read four bytes of each of 16 k-mers, from number `first` on. Return (code, 0 if all are clean)."""
    lanes = lane_numbers()
    within, every_bit = (lanes & 3) + first, spread(uint8(255), BLOCK)
    bases = where(within < k, every_bit, 0)
    space = where(within < hop, every_bit - bases, 0)
    found = permute(block, (lanes >> 2) * hop + within)
    codes = permute(table, found) & bases
    wrong = (codes | found) & bases & _STRAY | (found - BLANK) & space
    return reinterpret(codes & 3, uint32) * _PACK >> 24, reinterpret(wrong, uint32)


def emit_kmer_blocks(
    text: Array, start: int, count: int, table: Vector, kmers: Array, k: int, hop: int, ids: Array, slot: int
) -> int:
    """Emit up to `count` k-mers, 16 at a time. Return how many came before a stray."""
    size = (count - 1) * hop + max(k, hop)
    for t in range(0, count, WORDS):
        # With partial loads and stores throughout, a Zen 5 takes up to 2.4 times as long.
        if size - t * hop >= ASCII:
            block = load(text, start + t * hop, ASCII)
        else:
            block = load_part(text, start + t * hop, ASCII, size - t * hop)
        low, wrong_low = _four_bases(block, 0, table, k, hop)
        high, wrong_high = _four_bases(block, 4, table, k, hop)
        found = gather(kmers, low | high << 8)
        if count - t >= WORDS:
            store(ids, slot + t, found)
        else:
            store_part(ids, slot + t, found, count - t)
        wrong = bits_of(wrong_low | wrong_high != 0)
        if wrong:
            return min(t + lowest_bit(wrong), count)
    return count
