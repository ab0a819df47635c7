"""The Python classes themselves, beside their Rust forms."""

import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken

from hf_dnatok.core.probes import require_same
from hf_dnatok.core.request import Request
from hf_dnatok.families.longest_match import is_longest_match
from hf_dnatok.families.published import ESM, FAMILIES
from hf_dnatok.hf.following import base_vocab, family_of, template
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, STRATEGIES


def compare(ours: Any, original: Any) -> None:
    """Raise unless the Rust form of `ours` gives the ids of `original` on the probes."""
    source, reference = f"the code of {type(original).__name__}", ours._encoder().reference
    with reference.borrow() as backend:
        for text in reference.probes(300):
            found, expected = (
                backend.encode(reference.prepare(text)).ids,
                original(text, verbose=False)["input_ids"],
            )
            require_same(found, list(expected), f"{original.name_or_path}, on {text[:40]!r}", source)


def _state(stage: Any) -> Any:
    return stage is not None and stage.__getstate__()


def own_class_twin(tokenizer: Any) -> Any:
    """The stock `EsmTokenizer` in the state of `tokenizer`.

    None for other families, and once the backend has been given a stage that the class does not have.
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
        twin = transformers.EsmTokenizer(
            str(path),
            added_tokens_decoder=added,
            **roles,
            **{key: getattr(tokenizer, key) for key in settings},
        )
    # The constructor would add those that are missing.
    for role, token in tokenizer.special_tokens_map.items():
        setattr(twin, role, token)
    return twin


def ids_of(own: Any, texts: tuple[str, ...], request: Request) -> list[list[int]]:
    """What a Python class gives for a request, which is one window for each sample."""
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
