"""Reading variants, and tokenizing their reference and alternate windows so that the tokens line up."""

from hf_dnatok.variants.reading import read_variants

__all__ = ["read_variants"]
