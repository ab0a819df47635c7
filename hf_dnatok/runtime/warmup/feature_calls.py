"""The work of `hf-dnatok compile`: sample calls of the readers, the trainer and all that takes sequence."""

import contextlib
import itertools
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hf_dnatok.batches.collator import DNACollator
from hf_dnatok.core.preparation import ADJACENT, OVERLAPPING
from hf_dnatok.core.vocabulary import DNA, PROTEIN
from hf_dnatok.corpus import Job, Options, encode_corpus
from hf_dnatok.files import read_sequences
from hf_dnatok.genome import Genome, GenomeWindows
from hf_dnatok.hf.calls import sequence_encoder, text_encoder
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.runtime import cache
from hf_dnatok.runtime.background import Process
from hf_dnatok.runtime.jit import portable_name
from hf_dnatok.training import train_on_files
from hf_dnatok.training.counts import empty_neighbours, move_neighbours
from hf_dnatok.training.distinct_words import ByteLevelCounter
from hf_dnatok.variants import read_variants, tokenize_variants

_BASES = "GATTACAggcttNNACCGTATGCATGCCGATA" * 4
_PACKED = struct.pack("<7I", len(_BASES), 1, 12, 2, 0, 0, 0)[:-4] + bytes(len(_BASES) // 4)
_FILES = {
    "genome.fa": f">chr1\n{_BASES}\n".encode(),
    "large.fa": f">chr1\n{_BASES * 4096}\n".encode(),
    "genome.2bit": struct.pack("<4IB4sI", 0x1A412743, 0, 1, 0, 4, b"chr1", 25) + _PACKED,
    "reads.fq": b"@read\nACGT\n+\nIIII\n",
    "table.csv": f"sequence\n{_BASES}\n".encode(),
    "intervals.bed": b"chr1\t2\t40\tname\t0\t-\n",
    "variants.vcf": b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    b"chr1\t33\t.\tG\tT\t.\t.\t.\nchr1\t65\t.\tGAT\tG\t.\t.\t.\n",
}


def _read(folder: Path) -> None:
    for name in ("genome.fa", "genome.2bit", "reads.fq", "table.csv"):
        list(read_sequences(folder / name))


def _train(folder: Path) -> str:
    for size in (2**16, 16):  # cells of two widths
        train_on_files(
            [folder / "large.fa"], folder / "model", vocab_size=size, overwrite=True, show_progress=False
        )
    move_neighbours(empty_neighbours(1), empty_neighbours(1))  # which training on one thread never calls
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    ByteLevelCounter({"normalizer": None, "pre_tokenizer": byte_level}).count(["ACGT"], show_progress=False)
    return str(folder / "model")


def _encode(folder: Path, model: str) -> None:
    jobs = [
        Job(model, [folder / "large.fa"], Options(window=64, both_strands=True, max_n=0.5)),
        Job(model, [folder / "large.fa"], Options(max_length=64, max_n=0.5, soft_mask=True)),
        Job(model, [folder / "genome.fa"], Options(), folder / "intervals.bed"),
    ]
    for job in jobs:
        encode_corpus(job, folder / "shards", overwrite=True)


def _make_batches(folder: Path, model: str) -> None:
    tok = DNATokenizerFast.from_pretrained(model)
    for name in ("genome.fa", "genome.2bit"):
        Genome(folder / name).fetch(["chr1"], [0], [8])
    GenomeWindows(folder / "genome.fa", 8)[0]
    variants = read_variants(folder / "variants.vcf")
    tokenize_variants(tok, Genome(folder / "genome.fa"), variants, 16, return_tensors="np")
    for dtype, pooling in itertools.product((np.int8, np.int16, np.int64, np.float32), (None, "max", "none")):
        DNACollator(tok, pooling=pooling, return_tensors="np")([(_BASES, np.ones(len(_BASES), dtype))])
    DNACollator(tok, "mlm", seed=0, repeat_probability=0.5, return_tensors="np")([_BASES])
    tok.encode_windows(_BASES, 16, return_base_to_token=True)


def use_everything() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in _FILES.items():
            (folder / name).write_bytes(content)
        _read(folder)
        model = _train(folder)
        _encode(folder, model)
        _make_batches(folder, model)


def definitions_of(model: str) -> set[tuple[str, int]]:
    """Return the model's definition as it loads, and as each way of preparing sequence changes it."""
    loaded = DNATokenizerFast.from_pretrained(model)
    encoders = [text_encoder(loaded), text_encoder(DNATokenizerFast.from_tokenizer(loaded, uppercase=True))]
    vocabulary = sequence_encoder(loaded).vocabulary
    cuts = (None, ADJACENT, OVERLAPPING) if vocabulary.word_size > 1 else (None,)
    molecules = (None,) if vocabulary.molecule else (DNA, PROTEIN)
    for options in itertools.product(cuts, molecules, (False, True)):
        with contextlib.suppress(ValueError):  # the vocabulary cannot take sequence in that way
            encoders.append(sequence_encoder(loaded, *options).encoder)
    return {(encoder.reference.definition, encoder.reference.preparation.overlap) for encoder in encoders}


def fill_cache(models: Iterable[str], *, portable: bool) -> None:
    """Compile every kernel for this processor and, at the same time, for its whole class.

    Raises `OSError` with the reason if that fails.
    """
    definitions = [definition for model in models for definition in definitions_of(model)]
    cache.publish()
    job = {"definitions": definitions, "everything": True, "niceness": 0}
    processes = [Process(job)]
    if portable:
        processes.append(
            Process(job | {"definitions": []}, NUMBA_CPU_NAME=portable_name(), NUMBA_CPU_FEATURES="")
        )
    for process in processes:
        process.popen.wait()
        if reason := process.failure():
            raise OSError(f"could not compile into {cache.folder()}: {reason}")
