"""From the items of a dataset to batches: `DNACollator`, `stream` and `tokenize_dataset`."""
