"""The lookup of k-mers in its vector form, for a CPU on which VECTORS is set."""

from hf_dnatok.kernels.fields import BLANK, Array, ix, uint8, uint32
from hf_dnatok.kernels.simd import (
    ASCII,
    BLOCK,
    WORDS,
    Vector,
    bits_of,
    cast,
    lane_numbers,
    load,
    load_part,
    lowest_bit,
    permute,
    reinterpret,
    store_part,
    where,
)

MAX_VECTOR_K = 7  # a k-mer and its space fill two words, and its code fits in the narrowest type of id
_SPACE, _STRAY = 0x40, 0x80  # in place of a base's code
_PACK = 1 << 24 | 1 << 18 | 1 << 12 | 1 << 6  # moves the codes in the four bytes of a word into the highest


def byte_codes(codes: Array) -> Vector:
    """Return the code of each ASCII byte, as a table for `emit_kmer_blocks`."""
    table = load(codes, 0, ASCII)
    return cast(where(table < 4, table, _STRAY), uint8)


def _four_codes(coded: Vector, first: int, k: int, hop: int) -> Vector:
    """Return a word for each k-mer, with four codes from number `first` on. A space that is due is 0."""
    within = (lane_numbers() & 3) + first
    found = permute(coded, (lane_numbers() >> 2) * hop + within)
    return reinterpret(where(within < max(k, hop), where(within == k, found - _SPACE, found), 0), uint32)


def emit_kmer_blocks(
    text: Array, start: int, count: int, table: Vector, kmers: Array, k: int, hop: int, ids: Array, slot: int
) -> int:
    """Emit up to `count` k-mers, 64 bytes of them at a time. Return how many came before a stray."""
    size = max(k, hop)
    most = min((BLOCK - size) // hop + 1, WORDS)
    done = 0
    while done < count:
        taken = min(most, count - done)
        block = load_part(text, start + done * hop, BLOCK, (taken - 1) * hop + size)
        coded = where(block != BLANK, where(block < ASCII, permute(table, block), _STRAY), _SPACE)
        low, high = _four_codes(coded, 0, k, hop), _four_codes(coded, 4, k, hop)
        store_part(ids, slot + done, low * _PACK >> 24 | (high * _PACK >> 24) << 8, taken)
        clean = lowest_bit(bits_of((low | high) & 0xFCFCFCFC != 0))
        if clean < taken:
            done += clean
            break
        done += taken
    for cell in range(slot, slot + done):
        ids[ix(cell)] = kmers[ix(ids[ix(cell)])]
    return done
