"""Compile `tokenizer.json` to arrays, stage by stage, or raise an `Unsupported` that names the stage."""
