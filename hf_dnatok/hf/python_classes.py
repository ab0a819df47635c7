"""Tokenizers that stand in for a Python class: following its rules for edits, and comparing with it.

Such a class looks its special tokens up on each call, while Rust holds their ids in a template. So the
template is rebuilt whenever a special token changes.
"""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Tokenizer, processors

from hf_dnatok.compiler.class_rules import DnaRegions, take_rule
from hf_dnatok.core.request import Request
from hf_dnatok.families import carbon
from hf_dnatok.families.longest_match import Added, compete, is_longest_match, longest_match
from hf_dnatok.families.lookup import Config, Vocab
from hf_dnatok.families.published import ESM, FAMILIES, Family
from hf_dnatok.hf.transformers_internals import extra_special_tokens, set_switch
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, STRATEGIES

FAMILY_KEY = "dnatok_family"
VOCAB_SIZE_KEY = "dnatok_vocab_size"  # the class's vocab_size, if added tokens have joined the Rust model
SWITCHES = ("add_bos_token", "add_eos_token")
_STAGES = ("normalizer", "pre_tokenizer", "model", "post_processor", "decoder")


def family_of(tokenizer: Any) -> Family | None:
    """Return the Python class that a tokenizer stands in for, if any."""
    return FAMILIES.get(vars(tokenizer).get("init_kwargs", {}).get(FAMILY_KEY))


def refuse_change(setting: str, old: Any, new: Any) -> None:
    """Raise unless a family's setting stays as it is. Only `auto_dna_tags` is read at each call."""
    if new != old and setting != "auto_dna_tags":
        raise ValueError(
            f"{setting} is built into this tokenizer. Give it when you load the model's own folder"
        )


def attributes(tokenizer: Any, rust: Tokenizer) -> Config:
    """Return the attributes that the class has beyond the stock ones."""
    family = family_of(tokenizer)
    if not family:
        return {}
    found = {name: tokenizer.init_kwargs[name] for name in family.settings if name in tokenizer.init_kwargs}
    rule = family.has_rule and take_rule(json.loads(rust.pre_tokenizer.__getstate__()))[0]
    return found | carbon.attributes(rule) if isinstance(rule, DnaRegions) else found


def base_vocab(tokenizer: Any) -> Vocab:
    """Return the vocabulary without added tokens, in the order of the ids."""
    size = tokenizer.init_kwargs.get(VOCAB_SIZE_KEY)
    entries = sorted(tokenizer._tokenizer.get_vocab(False).items(), key=lambda entry: entry[1])
    return dict(entries[:size])


def template(tokenizer: Any, family: Family) -> Any:
    """Build the post-processor that adds the special tokens which the class would add now."""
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
def following(tokenizer: Any, family: Family) -> Iterator[None]:
    """Update the backend for special tokens that change in the block. Other edits of the user's stay."""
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
            set_switch(tokenizer, switch, bool(options.get(switch, present)))


def follow_all(tokenizer: Any, family: Family) -> None:
    """Update the backend for the tokens that a stock constructor was given."""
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
    """Add tokens by the rules of transformers' Python classes. Return how many the vocabulary has gained."""
    backend, special, size = tokenizer._tokenizer, tokenizer.all_special_tokens, len(tokenizer)
    # Rust also lists the vocabulary's own bracketed tokens, which the class does not count as added.
    added, tokens = backend.get_added_tokens_decoder().items(), []
    present = {token.content for id, token in added if token.special or id >= tokenizer.vocab_size}
    for token in new_tokens:
        if isinstance(token, AddedToken):
            tokens.append(_flagged(check_flags(token), special=token.special or special_tokens))
        elif not isinstance(token, str):
            raise TypeError(f"Token {token} is not a string but a {type(token)}.")
        elif token and token not in present:
            tokens.append(AddedToken(token, special=special_tokens or token in special))
    with following(tokenizer, family):
        backend.add_tokens(tokens)
        _match_as_python_does(tokenizer, family)
    for token in {t.content: t for t in tokens if t.special and t.content not in special}.values():
        extra_special_tokens(tokenizer).append(token)
    return len(tokenizer) - size


def _flagged(token: AddedToken, **flags: bool) -> AddedToken:
    return AddedToken(**token.__getstate__() | flags)


def _match_as_python_does(tokenizer: Any, family: Family) -> None:
    """Set the flags of the added tokens so that Rust finds them where the Python class does.

    Python finds them all in one pass, and Rust in one before the normalizer and one after it. Tokens that
    could overlap must share a pass. Those that look like sequence take the second, so that `uppercase`
    applies.
    """
    if family.has_rule:
        return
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
    else:  # the class looks for its vocabulary's own bracketed tokens only after cutting out the added ones
        own = {id for id, token in added.items() if id < tokenizer.vocab_size and not token.special}
        cut_out = [token.content for id, token in added.items() if id not in own]
        added = {
            id: t for id, t in added.items() if id not in own or not any(c in t.content for c in cut_out)
        }
    if added != present:
        _replace_added(backend, added)


def _replace_added(backend: Tokenizer, added: Added) -> None:
    """Replace all added tokens. Rust cannot remove one, so the object is emptied and filled again."""
    stages = {name: getattr(backend, name) for name in _STAGES}
    split_special_tokens = backend.encode_special_tokens
    backend.__setstate__(Tokenizer(backend.model).__getstate__())
    for name, stage in stages.items():
        setattr(backend, name, stage)
    backend.add_tokens([added[id] for id in sorted(added)])
    backend.encode_special_tokens = split_special_tokens


def _state(stage: Any) -> Any:
    return stage is not None and stage.__getstate__()


def own_class(tokenizer: Any) -> Any:
    """Build transformers' `EsmTokenizer` with the tokens and settings of `tokenizer`.

    Return None for other families, and if the backend has been given a stage that the class does not have.
    """
    family = FAMILIES[ESM]
    if family_of(tokenizer) is not family:
        return None
    backend, vocab = tokenizer._tokenizer, base_vocab(tokenizer)
    if (
        not is_longest_match(backend, vocab)
        or backend.model.unk_token != tokenizer.unk_token
        or _state(backend.post_processor) != _state(template(tokenizer, family))
        or _state(backend.normalizer) != _state(family.build(vocab, family.defaults).normalizer)
    ):
        return None
    added = {
        id: AddedToken(**token.__getstate__() | {"single_word": False})
        for id, token in backend.get_added_tokens_decoder().items()
    }
    settings = ("padding_side", "truncation_side", "model_max_length", "model_input_names", "name_or_path")
    roles = dict.fromkeys(key for key in family.defaults if key.endswith("_token"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.txt")
        path.write_text("\n".join(vocab), encoding="utf-8")
        esm = transformers.EsmTokenizer(
            str(path),
            added_tokens_decoder=added,
            **roles,
            **{key: getattr(tokenizer, key) for key in settings},
        )
    # Given to the constructor, a token that the vocabulary lacks would be added to it.
    for role, token in tokenizer.special_tokens_map.items():
        setattr(esm, role, token)
    return esm


def ids_of(own: Any, texts: tuple[str, ...], request: Request) -> list[list[int]]:
    """Return the ids that a Python class gives for a request: the first window of each sample."""
    shape, samples = request.shape, len(texts) // (1 + request.pair)
    options: dict[str, Any] = {"add_special_tokens": request.add_special_tokens, "verbose": False}
    if shape.strategy:
        options |= {"truncation": STRATEGIES[shape.strategy], "max_length": shape.max_length}
    rows = [own(*texts[sample::samples], **options)[IDS] for sample in range(samples)]
    if shape.pad_to == NO_PADDING:
        return rows
    width = max(map(len, rows)) if shape.pad_to == LONGEST else shape.pad_to
    side = "left" if shape.pad_left else "right"
    return own.pad({IDS: rows}, "max_length", width, shape.pad_multiple, side, verbose=False)[IDS]
