"""What a tokenizer does with sequence, as opposed to text."""

from hf_dnatok.core.strands import COMPLEMENTS
from hf_dnatok.families.normalizers import with_uppercase
from hf_dnatok.families.spaced import spaced_kmer_size
from hf_dnatok.hf import saving
from hf_dnatok.hf.encoding import EncodingMethods


class SequenceMethods(EncodingMethods):
    def _prepare(self, *, uppercase: bool | None = None, overlapping_kmers: bool | None = None) -> None:
        self._overlap = 0
        if uppercase is not None:
            self._tokenizer = with_uppercase(self._tokenizer, bool(uppercase))
        saved = self.init_kwargs.pop(saving.OVERLAP_KEY, False)
        if saved if overlapping_kmers is None else overlapping_kmers:
            self._overlap = spaced_kmer_size(self._tokenizer)
            if not self._overlap:
                raise ValueError(
                    "overlapping_kmers=True needs a vocabulary of spaced k-mers, such as DNABERT-1's"
                )

    @property
    def needs_spaced_kmers(self) -> bool:
        """Whether the text must be spaced k-mers, so that raw sequence is one unknown token."""
        return not self._overlap and bool(spaced_kmer_size(self.__dict__["_tokenizer"]))

    @property
    def complement_map(self) -> dict[int, int] | None:
        """For a vocabulary of single bases, from each id to that of its complement. Otherwise None."""
        vocab = self.get_vocab()
        if any(len(token) > 1 and set(token.upper()) <= set("ACGT") for token in vocab):
            return None
        paired = {t: t.translate(COMPLEMENTS) if len(t) == 1 and t not in "Uu" else t for t in vocab}
        return dict(sorted((id, vocab.get(paired[token], id)) for token, id in vocab.items()))
