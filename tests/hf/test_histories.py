"""After any history of edits, copies and reloads, a tokenizer does what the stock one does after the same."""

import copy
import itertools
import os
import pickle

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

from hf_dnatok import DNATokenizerFast
from hf_dnatok.runtime.gate import Gate
from tests.checkpoints import from_merges, trained_merges
from tests.classes import own_class
from tests.equivalence import outcome

TOKENS = ["TATAAAA", "GAT", "CAGA", "<new>", "<DNA>", "[MASK]", "<bos>", "m6A", "N"]
TEXTS = ["TTATAAAAGATTACAGAN", "acgGAT<new>AC <DNA>m6A[MASK]<bos><mask>GGC", "GAT TAC AGA <DNxA> <NEW>", ""]
ROLES = [f"{role}_token" for role in ("bos", "eos", "cls", "sep", "pad", "mask")]

tokens = st.sampled_from(TOKENS)
texts = st.lists(tokens | st.text("ACGTa ", max_size=9), max_size=4).map("".join)
calls = st.fixed_dictionaries(
    {},
    optional={
        "add_special_tokens": st.booleans(),
        "padding": st.sampled_from([True, "max_length"]),
        "return_attention_mask": st.booleans(),
        "pad_to_multiple_of": st.just(4),
    },
)
BACKEND_EDITS = [
    lambda backend: setattr(backend, "normalizer", normalizers.Replace("a", "A")),
    lambda backend: setattr(backend, "normalizer", None),
    lambda backend: setattr(backend, "pre_tokenizer", pre_tokenizers.WhitespaceSplit()),
    lambda backend: setattr(
        backend, "post_processor", processors.BertProcessing(("[PAD]", 3), ("[MASK]", 4))
    ),
    lambda backend: backend.add_tokens(["ACA"]),
]


def without_a_merge(backend):
    """A model with the same vocabulary and settings."""
    model = from_merges(trained_merges()).backend_tokenizer
    backend.model = type(model.model)(model.get_vocab(False), list(trained_merges()[:-40]), unk_token="[UNK]")


class History(RuleBasedStateMachine):
    def __init__(self, name, folder, new_folder):
        super().__init__()
        self.name, self.new_folder = name, new_folder
        self.both = [DNATokenizerFast.from_pretrained(folder), own_class(name, folder)]
        self.in_rust = self.both[1].is_fast
        self.held = []
        # transformers' trie may miss N inside a misspelt <DNA>, which we reproduce only for EsmTokenizer.
        misspelt = self.in_rust or name in ("kmers", "rna")
        self.texts = [text if misspelt else text.replace("<DNxA>", "x") for text in TEXTS]

    def agree(self, function):
        ours, stock = map(function, self.both)
        assert ours == stock

    @rule(token=tokens, special=st.booleans())
    def add_token(self, token, special):
        stock = self.both[1]
        # A Python class leaves a token of its vocabulary ordinary once it was added so. Ours keeps no note.
        if self.in_rust or stock.get_added_vocab().get(token, len(stock)) >= stock.vocab_size:
            self.agree(lambda tok: tok.add_tokens([token], special))

    @rule(token=tokens)
    def add_token_that_strips(self, token):
        self.agree(lambda tok: tok.add_tokens([AddedToken(token, lstrip=True, rstrip=True)]))

    @rule(role=st.sampled_from([*ROLES, "additional_special_tokens"]), token=tokens)
    def add_special_token(self, role, token):
        self.agree(lambda tok: tok.add_special_tokens({role: token if role in ROLES else [token]}))

    @rule(role=st.sampled_from(ROLES), source=st.sampled_from(ROLES), by_id=st.booleans())
    def reassign(self, role, source, by_id):
        suffix = "_id" * by_id
        for tok in self.both:
            if getattr(tok, source) is not None:
                setattr(tok, role + suffix, getattr(tok, source + suffix))

    @rule(role=st.sampled_from(ROLES), token=tokens)
    def assign(self, role, token):
        # A Python class finds a special token that was never added, if added ones surround it. We do not.
        known = self.in_rust or token in self.both[1].get_added_vocab()
        for tok in self.both:
            setattr(tok, role, token if known else "<in no text>")

    @rule(switch=st.sampled_from(["add_bos_token", "add_eos_token"]), value=st.booleans())
    def switch(self, switch, value):
        for tok in self.both:
            setattr(tok, switch, value)

    @rule(
        setting=st.sampled_from(["padding_side", "truncation_side"]), side=st.sampled_from(["left", "right"])
    )
    def change_side(self, setting, side):
        for tok in self.both:
            setattr(tok, setting, side)

    @precondition(lambda self: self.in_rust)
    @rule(edit=st.sampled_from(BACKEND_EDITS), through=st.sampled_from(["backend_tokenizer", "_tokenizer"]))
    def edit_backend(self, edit, through):
        for tok in self.both:
            edit(getattr(tok, through))

    @precondition(lambda self: self.in_rust)
    @rule(keep_backend=st.booleans())
    def hold_parts(self, keep_backend):
        backends = [tok._tokenizer for tok in self.both]
        self.held = [(b if keep_backend else None, b.model, b.normalizer) for b in backends]

    @precondition(lambda self: self.held)
    @rule(edit=st.sampled_from([*BACKEND_EDITS, without_a_merge]), flag=st.booleans(), let_go=st.booleans())
    def edit_held_parts(self, edit, flag, let_go):
        for backend, model, normalizer in self.held:
            if backend and (edit is not without_a_merge or self.name == "bpe"):
                edit(backend)
            elif isinstance(normalizer, normalizers.Replace):
                normalizer.content = "CG"[flag]
            elif hasattr(model, "fuse_unk"):
                model.fuse_unk = flag
                model._clear_cache()  # or Rust goes on giving the ids of the words that it has seen
        self.held *= not let_go

    @rule(token=tokens)
    def add_through_a_shallow_copy(self, token):
        if self.in_rust or token in self.both[1].get_vocab():  # a Python class would keep its old length
            self.agree(lambda tok: copy.copy(tok).add_tokens([token]))

    @rule(how=st.sampled_from([copy.copy, copy.deepcopy, lambda tok: pickle.loads(pickle.dumps(tok))]))
    def duplicate(self, how):
        self.both = [how(tok) for tok in self.both]

    @rule(source=st.sampled_from([0, 1]))
    def convert(self, source):
        self.both[0], self.held = DNATokenizerFast.from_tokenizer(self.both[source]), []

    @rule(source=st.sampled_from([0, 1]))
    def save_and_reload(self, source):
        """From our folder or from stock's. Stock forgets some settings, and so they are given again."""
        folders, stock = [self.new_folder(), self.new_folder()], self.both[1]
        for tok, folder in zip(self.both, folders, strict=True):
            tok.save_pretrained(folder)
        forgotten = [
            "padding_side",
            "truncation_side",
            *["add_bos_token", "add_eos_token"] * (self.name == "blocks"),
        ]
        options = {setting: getattr(stock, setting) for setting in forgotten}
        self.both = [
            DNATokenizerFast.from_pretrained(folders[source], **options if source else {}),
            own_class(self.name, folders[1], **options),
        ]

    @rule(
        batch=st.lists(texts, min_size=1, max_size=3),
        pair=st.booleans(),
        options=calls,
        size=st.integers(1, 4),
    )
    def call(self, batch, pair, options, size):
        options = options | {"truncation": True, "max_length": 4 * size + 4}
        self.agree(lambda tok: outcome(tok, batch, batch[::-1] if pair else None, **options))

    @invariant()
    def same_results(self):
        self.agree(lambda tok: (len(tok), tok.vocab_size, tok.get_vocab(), tok.special_tokens_map))
        self.agree(lambda tok: (set(tok.all_special_tokens), tok.num_special_tokens_to_add()))
        self.agree(lambda tok: outcome(tok, self.texts, padding=True))
        self.agree(lambda tok: outcome(tok, self.texts[0], self.texts[2]))
        ids = [*self.both[1].encode("GGCCTTGGC"), len(self.both[1]) - 1] * 20
        for skip, part in itertools.product([False, True], [ids, ids[:12]]):
            self.agree(lambda tok: tok.decode(part, skip_special_tokens=skip).replace(" ", ""))  # noqa: B023

    def teardown(self):
        """Rust has answered so far, from the definition that the tables are built from. Now they must too."""
        before = self.both[0].explain().kernel_rows
        self.agree(lambda tok: tok.encode("GGCCTTGGC"))
        assert self.both[0].explain().kernel_rows > before
        self.same_results()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    ["bpe", "codons", "kmers", "rna", "hyena", "caduceus-like", "blocks", "multi-rna", "multi-3mer"],
)
def test_any_history(name, folder_of, tmp_path_factory, monkeypatch):
    """`SEED` and `EXAMPLES` search further."""
    monkeypatch.setattr(
        Gate, "ready", lambda gate, *_, needed=False: vars(gate).update(open=gate.open or needed) or gate.open
    )
    search = settings(stateful_step_count=12, derandomize=False, phases=[Phase.generate])
    history = seed(int(os.environ.get("SEED", "0")))(
        lambda: History(name, folder_of(name), lambda: tmp_path_factory.mktemp(name))
    )
    run_state_machine_as_test(history, settings=search)
