"""From `tokenizer.json` to plain arrays, stage by stage, or to one `Unsupported` that names the stage."""
