"""Compile a definition to a program: the tables that the kernels read."""

import json
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hf_dnatok.compiler.automaton import Automaton, add_lookup_tables, build_automaton
from hf_dnatok.compiler.bpe import Merges, bpe_machine, merge_tables, merges_within_words
from hf_dnatok.compiler.byte_level import splits_text, word_tables
from hf_dnatok.compiler.class_rules import DnaRegions, ShiftedKmers, take_rule, unmarked
from hf_dnatok.compiler.context import Context, build_context
from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.models import Machine, Model, read_letters, read_model
from hf_dnatok.compiler.phrases import (
    Phrase,
    phrase_machine,
    read_phrases,
    unmatched_by_phrases,
    word_machine,
)
from hf_dnatok.compiler.stages import (
    ASCII,
    AddedToken,
    Json,
    Normalization,
    Run,
    Splitting,
    read_added_tokens,
    read_normalizer,
    read_pre_tokenizer,
    steps_of,
)
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import GLUE, ID_MASK, SILENT, WHOLE_TOKEN, WORD_BREAK, Array, AutomatonTables
from hf_dnatok.kernels.merge import MergeTables
from hf_dnatok.kernels.words import WordTables


@dataclass(eq=False)
class ScanProgram:
    """The tables of a tokenizer whose ids come straight from the automaton or its lookup."""

    kernel: str  # the description that `explain` shows
    automaton: Automaton
    token_dtype: type  # the narrowest type that holds every id
    bytes_per_token: float  # a high estimate, for DNA
    one_word: str | None  # text of only these letters is a single word; None if each token is a word


@dataclass(eq=False)
class MergeProgram:
    """The tables of a tokenizer whose lexer finds words, which the merge kernel turns into ids."""

    kernel: str
    lexer: Automaton | WordTables
    merges: MergeTables
    dna: AutomatonTables
    idle_caches: list[Array] = field(default_factory=list, kw_only=True)  # of words seen; never stored


class DnaIds(NamedTuple):
    """The id that the model has for each id of the k-mer lookup, whose own are small."""

    plain: Array
    marked: Array


@dataclass(eq=False)
class RegionProgram:
    """The tables of a tokenizer that takes text, and DNA between tags."""

    kernel: str
    text: "Program"
    dna: "Program"
    dna_or_rna: "Program"  # which reads U as T
    dna_ids: DnaIds
    open_id: int  # the closing tag has the next


Program = ScanProgram | MergeProgram | RegionProgram
TABLE_CLASSES = (
    *(ScanProgram, MergeProgram, RegionProgram),
    *(Automaton, AutomatonTables, WordTables, MergeTables, DnaIds),
)


@dataclass
class _Front:
    """The stages before the model."""

    added: list[AddedToken]
    norm: Normalization
    splitting: Splitting


def _one_word(front: _Front, context: Context) -> str:
    """Return the letters that never end a word of DNA."""
    chars, run_of = front.norm.chars, front.splitting.run_of
    run = run_of(chars.get("A", ""))
    if not run or run.most or front.norm.prefix:
        return ""
    return "".join(c for c in chars if c.isalpha() and c not in context.starters and run_of(chars[c]) is run)


def _scan_program(
    front: _Front, model: Model, machine: Machine, k: int, *, overlap: int = 0, spaced: bool = False
) -> ScanProgram:
    """Build the automaton, with lookup tables if `k` is not 0 and clean DNA has tokens of that size."""
    if front.norm.prefix and model.merges is None:
        raise Unsupported("normalizer: a prefix, with a model other than BPE")
    context = build_context(front.added, front.norm, machine)
    automaton = build_automaton(context, machine, overlap)
    if k and automaton.lookahead and not (context.has_pieces or front.norm.strip_right):
        add_lookup_tables(automaton, context, front.norm.chars, machine, k, spaced)
    largest_id = max([model.largest_id, *(token.id for token in front.added)])
    dtype = np.int16 if largest_id < 2**15 else np.int32
    one_word = None if model.merges is None else _one_word(front, context)
    if automaton.k:
        kernel = "spaced " * spaced + (f"{k}-mer lookup" if k > 1 else "byte lookup")
        return ScanProgram(kernel, automaton, dtype, automaton.hop, one_word)
    kernel = f"{'BPE' if model.merges else 'word'} automaton, {len(automaton.outputs):,} states"
    return ScanProgram(kernel, automaton, dtype, math.log(len(model.vocab) + 4, 4) + 0.5, one_word)


def _letter_lexer(front: _Front, model: Model, merges: Merges) -> Automaton:
    """Build an automaton that does everything but merge, and emits the merge kernel's symbols."""
    letters = frozenset("".join(a + b for a, b in merges))
    vocab = {
        char: ord(char) if char in letters else id + WHOLE_TOKEN
        for char, id in model.vocab.items()
        if len(char) == 1
    }
    unknown = None if model.unknown is None else model.unknown + WHOLE_TOKEN
    machine = bpe_machine(replace(model, vocab=vocab, unknown=unknown), front.splitting, [])
    dropped = machine.outputs & (SILENT | GLUE) == SILENT
    machine.outputs[dropped] = machine.outputs[dropped] & ~(SILENT | ID_MASK) | WORD_BREAK
    machine.joins |= letters
    added = [token._replace(id=token.id + WHOLE_TOKEN) for token in front.added]
    return build_automaton(build_context(added, front.norm, machine), machine)


def _word_program(front: _Front, model: Model, overlap: int) -> ScanProgram:
    """Compile a model that looks words up whole, and find the size of its k-mers."""
    machine, chars = word_machine(model, front.splitting, overlap), front.norm.chars
    if overlap:  # the lookup would take a gap between k-mers for a space
        return _scan_program(
            front, model, machine, overlap * (front.splitting.shift <= overlap), overlap=overlap
        )
    runs = {front.splitting.run_of(chars.get(base, "")) for base in "ACGT"}
    if len(runs) > 1 or not (run := runs.pop()):
        return _scan_program(front, model, machine, 0)
    if run.most or front.splitting.run_of(chars.get(" ", "A")):
        return _scan_program(front, model, machine, run.most or 0)
    k = max((len(word) for word in model.vocab if not word.strip(chars["A"])), default=0)
    return _scan_program(front, model, machine, k, spaced=True)


def _phrase_program(definition: Json, phrases: list[Phrase], overlap: int) -> ScanProgram:
    model, norm = read_model(definition["model"], byte_level=False), read_normalizer(definition["normalizer"])
    added = read_added_tokens({"added_tokens": unmatched_by_phrases(definition["added_tokens"], norm, model)})
    front = _Front(added, norm, Splitting([]))
    if not overlap:
        return _scan_program(front, model, *phrase_machine(model, phrases))
    if model.merges is not None or any(len(word) != overlap for word in model.vocab if word.isalnum()):
        raise Unsupported("pre-tokenizer: overlapping k-mers, among phrases of other lengths")
    return _word_program(front, model, overlap)


def _shifted_program(definition: Json, rule: ShiftedKmers) -> ScanProgram:
    """Compile ProkBERT's rule. An added token is not cut out of the text, but a k-mer may equal one."""
    model, norm = read_model(definition["model"], byte_level=False), read_normalizer(definition["normalizer"])
    if model.merges is not None or not norm.character_wise:
        raise Unsupported("k-mers at fixed positions, with BPE or a normalizer that moves characters")
    vocab = model.vocab | {token.content: token.id for token in read_added_tokens(definition)}
    model = replace(model, vocab=vocab, largest_id=max(vocab.values()))
    return _word_program(
        _Front([], norm, Splitting([], spaces_in_kmers=True, shift=rule.shift)), model, rule.k
    )


def _region_program(definition: Json, rule: DnaRegions) -> RegionProgram:
    """Compile Carbon's rule, as one program for the text and two for the DNA."""
    if rule.k == 1:
        raise Unsupported("regions of DNA whose tokens are single bases")
    added = [token for token in definition["added_tokens"] if token["id"] in rule.text_tokens]
    text, marked = _compile(definition | {"added_tokens": added}, 0), rule.marked_ids()
    vocab = {word: number for number, word in enumerate(marked, 1)}
    model = Model(vocab, None, unknown=0, fuse_unknown=False, largest_id=len(vocab), ignore_merges=False)

    def lookup(swap: dict[str, str]) -> ScanProgram:
        norm = Normalization({char: swap.get(char.upper(), char.upper()) for char in ASCII})
        return _word_program(_Front([], norm, Splitting([Run(frozenset(ASCII), 1, rule.k)])), model, 0)

    dna, ids = lookup({}), np.array([rule.oov_id, *marked.values()], np.int32)
    kernel = f"{dna.kernel} for DNA, and {text.kernel} for text"
    return RegionProgram(kernel, text, dna, lookup({"U": "T"}), DnaIds(unmarked(ids), ids), rule.open_id)


def _unigram_program(definition: Json) -> ScanProgram:
    """Compile a Unigram model whose pieces are single letters, each perhaps after the mark of a word."""
    steps, mark = steps_of(definition["pre_tokenizer"], "pretokenizers"), ""
    if steps and steps[-1]["type"] == "Metaspace" and steps[-1]["prepend_scheme"] == "always":
        mark = steps.pop()["replacement"]
    splitting = read_pre_tokenizer({"type": "Sequence", "pretokenizers": steps})
    if mark and splitting.run_of(" "):
        raise Unsupported("pre-tokenizer: Metaspace, on text that is not yet split at spaces")
    model, refused = read_letters(definition["model"], mark)
    splitting.refused |= refused
    front = _Front(read_added_tokens(definition), read_normalizer(definition["normalizer"]), splitting)
    if mark:
        return _word_program(front, model, 0)
    return _scan_program(front, model, bpe_machine(model, splitting, []), 1)


def _compile(definition: Json, overlap: int) -> Program:
    rule, others = take_rule(definition["pre_tokenizer"])
    if isinstance(rule, ShiftedKmers):
        return _shifted_program(definition, rule)
    if rule:
        return _region_program(definition | {"pre_tokenizer": others}, rule)
    if definition["model"]["type"] == "Unigram" and not overlap:
        return _unigram_program(definition)
    added = read_added_tokens(definition)
    if splits_text(definition["pre_tokenizer"]):
        model = read_model(definition["model"], byte_level=True)
        if model.merges is None:
            raise Unsupported("model: not BPE, with a byte-level pre-tokenizer")
        lexer = word_tables(definition, added, model)
        return MergeProgram(
            "byte-level merge kernel", lexer, *merge_tables(model, model.merges, added, tried_whole=False)
        )
    if definition["model"].get("ignore_merges"):
        raise Unsupported("model: BPE with ignore_merges, without a byte-level pre-tokenizer")

    if phrases := read_phrases(definition["pre_tokenizer"]):
        return _phrase_program(definition, phrases, overlap)

    front = _Front(
        added, read_normalizer(definition["normalizer"]), read_pre_tokenizer(definition["pre_tokenizer"])
    )
    model = read_model(definition["model"], byte_level=front.splitting.byte_level)
    if model.merges is None:
        return _word_program(front, model, overlap)

    merges = merges_within_words(model, front.splitting)
    try:
        return _scan_program(front, model, bpe_machine(model, front.splitting, merges), 1)
    except Unsupported as error:
        letters, tables = _letter_lexer(front, model, merges), merge_tables(model, merges, tried_whole=True)
        return MergeProgram(f"merge kernel ({error})", letters, *tables)


def compile_program(definition: Definition, overlap: int) -> Program | str:
    """Compile a definition to tables, or return the reason why the kernels cannot run it.

    `overlap` is k if the text is to be read as overlapping k-mers, and otherwise 0.
    """
    try:
        return _compile(json.loads(definition.text), overlap)
    except Unsupported as error:
        return str(error)
