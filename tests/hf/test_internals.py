"""The private names of transformers that the package relies on. If one has moved, a test here says which."""

import inspect

import pytest
from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_dnatok import DNATokenizerFast
from hf_dnatok.hf import transformers_internals as internals
from tests.checkpoints import FAST


def test_the_helpers_read_what_the_public_names_do():
    stock = FAST["bpe"]()
    stock.add_special_tokens({"additional_special_tokens": ["<x>"]})
    assert internals.special_token(stock, "pad_token") == stock.pad_token
    assert list(map(str, internals.extra_special_tokens(stock))) == ["<x>"]
    assert internals.strategies(stock, "max_length", True, max_length=8) == ("max_length", "longest_first", 8)
    internals.set_switch(stock, "add_eos_token", True)
    assert stock.add_eos_token
    stock.model_max_length = 4
    internals.warn_if_too_long(stock, 5)
    assert any(stock.deprecation_warnings.values())
    handed_over = internals.HandedOver(stock.backend_tokenizer)
    assert PreTrainedTokenizerFast(tokenizer_object=handed_over).backend_tokenizer is stock.backend_tokenizer
    assert vars(internals.new_batch(BatchEncoding, {}, None, 1)) == vars(BatchEncoding({}, n_sequences=1))


@pytest.mark.parametrize(
    "hook",
    ["_encode_plus", "_decode", "_add_tokens", "_save_pretrained", "_convert_token_to_id_with_added_voc"]
    + ["_batch_encode_plus"] * (not internals.V5),
)
def test_each_hook_that_is_overridden_is_still_one(hook):
    assert hook in vars(DNATokenizerFast)
    assert hook in vars(PreTrainedTokenizerFast)


def test_the_stock_methods_that_use_the_backend_are_known():
    """A new one would count as a fetch by the user, and so slow later calls. Add it to `READERS`."""
    users = {
        name
        for name, member in vars(PreTrainedTokenizerFast).items()
        if inspect.isfunction(function := getattr(member, "fget", member))
        and {"_tokenizer", "backend_tokenizer"} & set(function.__code__.co_names)
    }
    for_the_user = {"backend_tokenizer", "decoder", "set_truncation_and_padding"}
    assert users - vars(DNATokenizerFast).keys() - {"_post_init"} == for_the_user
