"""Compile a definition, or fetch what an earlier process compiled."""

import json
import math
import pickle
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers

from hf_dnatok import cache
from hf_dnatok.compiler.automaton import Automaton, add_direct_tables, build_automaton
from hf_dnatok.compiler.bpe import bpe_machine, merges_within_words
from hf_dnatok.compiler.context import build_context
from hf_dnatok.compiler.models import read_model
from hf_dnatok.compiler.stages import Json, read_added_tokens, read_normalizer, read_pre_tokenizer
from hf_dnatok.compiler.words import word_machine
from hf_dnatok.errors import Unsupported

_STAGES = ("added_tokens", "normalizer", "pre_tokenizer", "model")
_WORTH_CACHING_SECONDS = 0.05


@dataclass(eq=False)
class Program:
    """Everything that the kernels need to turn text into ids."""

    kernel: str  # for people to read
    automaton: Automaton
    token_dtype: type  # the narrowest that holds every id
    bytes_per_token: float  # a generous guess, for DNA

    @property
    def whole_automaton(self) -> Automaton | None:
        return self.automaton

    @property
    def has_spans(self) -> bool:
        return True

    @property
    def gap_id(self) -> int:
        return self.automaton.gap_id


def _compile(definition: Json, overlap: int) -> Program:
    norm = read_normalizer(definition["normalizer"])
    splitting = read_pre_tokenizer(definition["pre_tokenizer"])
    model = read_model(definition["model"], byte_level=splitting.byte_level)
    added = read_added_tokens(definition)
    largest_id = max([*definition["model"]["vocab"].values(), *(token.id for token in added)], default=0)
    token_dtype = np.int16 if largest_id < 2**15 else np.int32

    if model.merges is None:
        if norm.prefix:
            raise Unsupported("normalizer: a prefix, with a model other than BPE")
        machine = word_machine(model, splitting, overlap)
        runs = {splitting.run_of(norm.chars.get(base, "")) for base in "ACGT"}
        k = overlap or (len(runs) == 1 and (run := runs.pop()) and run.most) or 0
    else:
        machine = bpe_machine(model, splitting, merges_within_words(model, splitting))
        k = 1
    context = build_context(added, norm, machine)
    automaton = build_automaton(context, machine)
    if k and not (context.has_pieces or norm.strip_right):
        add_direct_tables(automaton, context, norm.chars, machine, k)

    if automaton.k:
        kernel = f"{automaton.k}-mer lookup" if automaton.k > 1 else "byte lookup"
        return Program(kernel, automaton, token_dtype, automaton.hop)
    kernel = f"{'BPE' if model.merges else 'word'} automaton, {len(automaton.outputs):,} states"
    return Program(kernel, automaton, token_dtype, math.log(len(model.vocab) + 4, 4) + 0.5)


def compile_definition(definition: Json, overlap: int = 0) -> Program:
    """Compile a parsed `tokenizer.json`. `overlap` is the size of overlapping k-mers, if those are wanted."""
    here = Path(__file__).parent
    sources = cache.source_digest(here, here.parent / "kernels")
    key = json.dumps(
        [sources, np.__version__, tokenizers.__version__, overlap, *map(definition.get, _STAGES)]
    )
    if stored := cache.load(key):
        return pickle.loads(stored)
    began = time.perf_counter()
    program = _compile(definition, overlap)
    if time.perf_counter() - began > _WORTH_CACHING_SECONDS:
        cache.store(key, pickle.dumps(program))
    return program
