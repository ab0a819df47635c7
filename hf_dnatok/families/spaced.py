"""Vocabularies of k-mers that the caller is expected to cut and space, such as DNABERT-1's."""

from tokenizers import Tokenizer, models


def spaced_kmer_size(backend: Tokenizer) -> int:
    """The k of such a vocabulary, or 0 if the tokenizer can cut raw sequence itself."""
    if isinstance(backend.model, models.BPE | models.Unigram) or backend.pre_tokenizer is None:
        return 0
    sizes = [k for k in range(2, 13) if all(backend.token_to_id(base * k) is not None for base in "ACGT")]
    words = [len(backend.pre_tokenizer.pre_tokenize_str(text)) for text in ("ACGT" * 8, "ACGT ACGT")]
    return sizes[0] if len(sizes) == 1 and words == [1, 2] else 0
