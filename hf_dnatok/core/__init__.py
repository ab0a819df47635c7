"""From rows of text or sequence to a caller's arrays.

`Encoder` does what a model's tokenizer does with text. `SequenceEncoder` prepares sequence for it first.
"""
