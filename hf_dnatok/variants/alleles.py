"""The columns of a table of variants, and which alleles are plain sequence."""

import numpy as np
import pyarrow as pa

from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import buffers

SPELLINGS = {
    "chrom": coordinates.CONTIG,
    # Not "start", which counts from 0 as often as from 1.
    "pos": ("pos", "positionvcf", "position", "bp", "basepairlocation", "startposition"),
    "id": ("id", "variantid", "rsid", "snp", "snpid"),
    "ref": ("ref", "referenceallelevcf", "refallele", "referenceallele", "reference"),
    "alt": (
        *("alt", "alternateallelevcf", "altallele", "alternateallele", "alternativeallele"),
        *("alternate", "alternative", "tumorseqallele2"),
    ),
}
NEEDED = ("chrom", "pos", "ref", "alt")

_ODD = np.ones(256, bool)
_ODD[list(b"ACGTUNacgtun")] = False


def flat(alleles: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of `alleles` alone, and offsets into them."""
    data, offsets = buffers(alleles)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0]


def rows_with(flags: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each row, whether any of its bytes is flagged."""
    found = np.zeros(len(offsets) - 1, bool)
    found[offsets.searchsorted(np.flatnonzero(flags), "right") - 1] = True
    return found


def not_plain(alleles: pa.LargeStringArray) -> np.ndarray:
    """For each allele, whether it is anything but one or more bases. There must be no null."""
    data, offsets = flat(alleles)
    return rows_with(_ODD.take(data), offsets) | (offsets[1:] == offsets[:-1])
