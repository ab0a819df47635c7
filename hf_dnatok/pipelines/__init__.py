"""Routes by which sequence reaches a model, built on the tokenizer."""
