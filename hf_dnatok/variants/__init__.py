"""Reading variants, and tokenizing their reference and alternate windows so that the tokens line up."""

from hf_dnatok.variants.model_inputs import VariantBatch, tokenize_variants
from hf_dnatok.variants.variant_files import read_variants

__all__ = ["VariantBatch", "read_variants", "tokenize_variants"]
