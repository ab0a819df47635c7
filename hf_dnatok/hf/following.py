"""Keep the Rust form of a Python class in step with the tokens that it is given.

Such a class looks its special tokens up on each call, while Rust holds their ids in a template.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import AddedToken, Tokenizer, processors

from hf_dnatok.families.longest_match import Added, compete, longest_match
from hf_dnatok.families.lookup import Config, Vocab
from hf_dnatok.families.published import FAMILIES, Family
from hf_dnatok.hf import versions

FAMILY_KEY = "dnatok_family"
VOCAB_SIZE_KEY = "dnatok_vocab_size"  # the class's own, where added tokens have joined the Rust model
SWITCHES = ("add_bos_token", "add_eos_token")
_STAGES = ("normalizer", "pre_tokenizer", "model", "post_processor", "decoder")


def family_of(tokenizer: Any) -> Family | None:
    """The family of a tokenizer that stands in for a Python class."""
    return FAMILIES.get(vars(tokenizer).get("init_kwargs", {}).get(FAMILY_KEY))


def base_vocab(tokenizer: Any) -> Vocab:
    """The vocabulary without added tokens, in the order of the ids."""
    size = tokenizer.init_kwargs.get(VOCAB_SIZE_KEY)
    entries = sorted(tokenizer._tokenizer.get_vocab(False).items(), key=lambda entry: entry[1])
    return dict(entries[:size])


def template(tokenizer: Any, family: Family) -> Any:
    """The post-processor that does what the class would do now."""
    roles, tokens = family.roles, []

    def piece(name: str, role: str) -> list[str]:
        wanted = role and (not roles.optional or getattr(tokenizer, f"add_{role}_token"))
        if not wanted or (id := getattr(tokenizer, f"{role}_token_id")) is None:
            return []
        tokens.append({"id": name, "ids": [id], "tokens": [tokenizer._tokenizer.id_to_token(id)]})
        return [name]

    before, after = piece("before", roles.before), piece("after", roles.after)
    between = piece("between", roles.between) if roles.between else after
    second = [f"{name}:1" for name in [*before * roles.again, "$B", *after]]
    return processors.TemplateProcessing([*before, "$A", *after], [*before, "$A", *between, *second], tokens)


def _follow_unknown(tokenizer: Any, family: Family) -> None:
    token, model = tokenizer.unk_token, tokenizer._tokenizer.model
    if family.follows_unk_token and token and model.token_to_id(token) is not None:
        model.unk_token = token


@contextlib.contextmanager
def edit(tokenizer: Any, family: Family) -> Iterator[None]:
    """Follow what changes inside. A stage that it does not affect keeps any edit of the user's."""
    before, unknown = template(tokenizer, family), tokenizer.unk_token
    yield
    if (after := template(tokenizer, family)).__getstate__() != before.__getstate__():
        tokenizer._tokenizer.post_processor = after
    if tokenizer.unk_token != unknown:
        _follow_unknown(tokenizer, family)


def read_switches(tokenizer: Any, family: Family, options: Config) -> None:
    """Set `add_bos_token` and `add_eos_token`, which are not saved, from `options` or else the template."""
    if family.roles.optional:
        added = tokenizer._tokenizer.encode("A").special_tokens_mask or [0]
        for switch, present in zip(SWITCHES, (added[0], added[-1]), strict=True):
            versions.set_switch(tokenizer, switch, bool(options.get(switch, present)))


def follow_all(tokenizer: Any, family: Family) -> None:
    """Bring the backend in step with tokens that a stock constructor was given."""
    _match_as_python_does(tokenizer, family)
    tokenizer._tokenizer.post_processor = template(tokenizer, family)
    _follow_unknown(tokenizer, family)


def check_flags(token: AddedToken) -> AddedToken:
    if token.single_word:
        raise ValueError(
            f"the added token {token.content!r} has single_word=True, whose effect in a tokenizer written in "
            "Python hf_dnatok cannot reproduce. Add it without that flag."
        )
    return token


def add_tokens(tokenizer: Any, family: Family, new_tokens: Sequence[Any], special_tokens: bool) -> int:
    """`PreTrainedTokenizer._add_tokens`. Returns how many tokens the vocabulary has gained."""
    backend, special, size = tokenizer._tokenizer, tokenizer.all_special_tokens, len(tokenizer)
    # Rust also lists the vocabulary's own tags, which the class does not count as added.
    added, tokens = backend.get_added_tokens_decoder().items(), []
    present = {token.content for id, token in added if token.special or id >= tokenizer.vocab_size}
    for token in new_tokens:
        if isinstance(token, AddedToken):
            tokens.append(_flagged(check_flags(token), special=token.special or special_tokens))
        elif not isinstance(token, str):
            raise TypeError(f"Token {token} is not a string but a {type(token)}.")
        elif token and token not in present:
            tokens.append(AddedToken(token, special=special_tokens or token in special))
    with edit(tokenizer, family):
        backend.add_tokens(tokens)
        _match_as_python_does(tokenizer, family)
    for token in {t.content: t for t in tokens if t.special and t.content not in special}.values():
        versions.extra_special_tokens(tokenizer).append(token)
    return len(tokenizer) - size


def _flagged(token: AddedToken, **flags: bool) -> AddedToken:
    return AddedToken(**token.__getstate__() | flags)


def _match_as_python_does(tokenizer: Any, family: Family) -> None:
    """Python has one pass for all added tokens. Rust has one before the normalizer, and one after it.

    Tokens that could overlap must share a pass. Those that look like sequence take the second where they can,
    so that `uppercase` applies to them.
    """
    backend = tokenizer._tokenizer
    present = backend.get_added_tokens_decoder()
    added = {
        id: _flagged(token, normalized=token.content[0].isalnum() and not family.normalizes)
        for id, token in present.items()
    }
    if family.build is longest_match:
        vocab = base_vocab(tokenizer)
        added = compete(backend, vocab, added)
        if backend.get_vocab_size(False) > len(vocab):
            tokenizer.init_kwargs[VOCAB_SIZE_KEY] = len(vocab)
    if added != present:
        _replace_added(backend, added)


def _replace_added(backend: Tokenizer, added: Added) -> None:
    """Rust cannot take an added token back, so it starts afresh, inside the object that others may hold."""
    stages = {name: getattr(backend, name) for name in _STAGES}
    split_special_tokens = backend.encode_special_tokens
    backend.__setstate__(Tokenizer(backend.model).__getstate__())
    for name, stage in stages.items():
        setattr(backend, name, stage)
    backend.add_tokens([added[id] for id in sorted(added)])
    backend.encode_special_tokens = split_special_tokens
