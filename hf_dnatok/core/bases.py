"""From ids back to sequence."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from hf_dnatok.core.reference import Reference
from hf_dnatok.families.alphabet import TAG

_NOT_A_LETTER = re.compile("[^A-Za-z]+")
_GAPS = ("-", ".")


def spell_bases(reference: Reference, special: Collection[int | None]) -> list[str]:
    """The capital letters of each id. An unknown or gap token has N, or in a protein X."""
    with reference.borrow() as rust:
        vocab = rust.get_vocab()
        special = {*special, *(id for id, token in rust.get_added_tokens_decoder().items() if token.special)}
    bases, unknown = [""] * (max(vocab.values(), default=-1) + 1), "X" if reference.alphabet.protein else "N"
    for token, id in vocab.items():
        if id == reference.unknown_id or token in _GAPS:
            bases[id] = unknown
        elif id not in special and not TAG.fullmatch(token):
            bases[id] = _NOT_A_LETTER.sub("", token).upper()
    return bases


def join_bases(bases: Sequence[str], ids: Any, overlap: int, mask_id: int | None) -> str:
    """The sequence of one row, whose tokens are k-mers one base apart if `overlap` is their size."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if len(ids) and not 0 <= min(ids) <= max(ids) < len(bases):
        position = next(i for i, id in enumerate(ids) if not 0 <= id < len(bases))
        raise ValueError(f"the id {int(ids[position])} at position {position} is not in the vocabulary")
    if not overlap:
        return "".join([bases[id] for id in ids])
    # An unknown or masked k-mer keeps its place, so that its neighbours can still tell its bases.
    letters, inside = bytearray(), False
    for id in ids:
        kmer = bases[id]
        if kmer or (inside and id == mask_id):
            letters += b"N" * (1 if inside else overlap)
        if len(kmer) == overlap:
            letters[-overlap:] = kmer.encode()
        inside = bool(kmer) or (inside and id == mask_id)
    return letters.decode()
