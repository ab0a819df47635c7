"""`DNATokenizerFast`: the Hugging Face API over an encoder."""
