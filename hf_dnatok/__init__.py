"""A drop-in Hugging Face tokenizer for DNA language models."""
