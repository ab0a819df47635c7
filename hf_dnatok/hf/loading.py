"""From a checkpoint, or a tokenizer written in Python, to an equivalent stock fast tokenizer."""

import json
import os
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import cached_file

from hf_dnatok.core.probes import probes, require_same
from hf_dnatok.families.published import EVO2, EVO2_NAMES, FAMILIES, Config, Vocab, read_vocabulary
from hf_dnatok.hf import versions
from hf_dnatok.hf.saving import REMOTE_CLASS

FAMILY_KEY = "dnatok_family"
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "proxies",
    "token",
    "revision",
    "local_files_only",
    "subfolder",
)
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_BERT: Config = {f"{role.lower()}_token": f"[{role}]" for role in ("UNK", "SEP", "PAD", "CLS", "MASK")}
_BERT["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
_NOT_INHERITED = (
    "tokenizer_class",
    "auto_map",
    "add_bos_token",
    "add_eos_token",
    "vocab_file",
    "tokenizer_file",
)


class _Checkpoint:
    def __init__(self, name: str, options: Config) -> None:
        self.name = name
        self.hub = {key: options[key] for key in _HUB_OPTIONS if key in options}

    def file(self, filename: str) -> str | None:
        return cached_file(self.name, filename, _raise_exceptions_for_missing_entries=False, **self.hub)

    def json(self, filename: str) -> Config:
        path = self.file(filename)
        return json.loads(Path(path).read_bytes()) if path else {}


def _custom_class(config: Config) -> str | None:
    """The class in the checkpoint's own code that its config asks for."""
    auto_map = config.get("auto_map") or {}
    entry = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map
    reference = entry and (entry[1] or entry[0])
    return reference.rpartition(".")[2] if reference and not reference.endswith(REMOTE_CLASS) else None


def _token(value: Any, **flags: bool) -> Any:
    if not isinstance(value, dict):
        return value
    return AddedToken(**{key: item for key, item in value.items() if key != "__type"} | flags)


def _from_family(name: str, vocab: Vocab, config: Config) -> Any:
    config = FAMILIES[name].defaults | config
    config |= {key: _token(value, special=True) for key, value in config.items() if key.endswith("_token")}
    backend = FAMILIES[name].build(vocab, config)
    added = {int(id): _token(token) for id, token in config.pop("added_tokens_decoder", {}).items()}
    for id, token in sorted(added.items()):
        backend.add_tokens([token])
        if backend.token_to_id(str(token)) != id:
            raise ValueError(
                f"the added token {str(token)!r} has id {id}, which {name}'s vocabulary does not allow"
            )
    options = {key: value for key, value in config.items() if key not in _NOT_INHERITED and value is not None}
    stock = PreTrainedTokenizerFast(tokenizer_object=backend, **options | {FAMILY_KEY: name})
    versions.keep_template(stock, config)
    return stock


def _load_family(name: str, checkpoint: _Checkpoint, config: Config, options: Config) -> Any:
    family, vocab = FAMILIES[name], {}
    if family.vocab_file:
        path = options.get("vocab_file") or checkpoint.file(family.vocab_file)
        if path is None:
            raise FileNotFoundError(f"{checkpoint.name} has no {family.vocab_file}, which {name} needs")
        vocab = read_vocabulary(path)
    if not family.reads_config:
        config = {}
    elif "added_tokens_decoder" not in config:
        added = {id: AddedToken(token) for token, id in checkpoint.json("added_tokens.json").items()}
        config = config | checkpoint.json("special_tokens_map.json") | {"added_tokens_decoder": added}
    own = {key: value for key, value in options.items() if key not in _HUB_OPTIONS}
    return _from_family(name, vocab, config | own | {"name_or_path": checkpoint.name})


def from_vocabulary(
    vocab_file: str | os.PathLike, merges_file: str | os.PathLike | None, options: Config
) -> Any:
    """A tokenizer from bare vocabulary files: BPE, ESM's if it has `<cls>`, or else BERT's with case kept."""
    if merges_file:
        unknown = options.get("unk_token")
        model = models.BPE.from_file(
            str(vocab_file), str(merges_file), **{"unk_token": str(unknown)} if unknown else {}
        )
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), **options)
    vocab = read_vocabulary(Path(vocab_file))
    if "<cls>" in vocab:
        return _from_family("EsmTokenizer", vocab, options)
    return transformers.BertTokenizerFast(str(vocab_file), **{"do_lower_case": False} | options)


def _kinds(backend: Tokenizer) -> list[type]:
    return [type(stage) for stage in (backend.normalizer, backend.pre_tokenizer, backend.model)]


def _load_stock(checkpoint: _Checkpoint, config: Config, inputs: tuple[Any, ...], options: Config) -> Any:
    name, path = checkpoint.name, options.get("tokenizer_file") or checkpoint.file("tokenizer.json")
    declared = config.get("tokenizer_class") or checkpoint.json("config.json").get("tokenizer_class")
    if not declared and not checkpoint.json("config.json").get("model_type"):
        declared = _GENERIC_CLASSES[0]
        if not path and (vocab := checkpoint.file("vocab.txt") or checkpoint.file("vocab.json")):
            own = {key: value for key, value in (config | options).items() if key not in _HUB_OPTIONS}
            return from_vocabulary(vocab, checkpoint.file("merges.txt"), own)
        if not path:
            raise FileNotFoundError(
                f"{name} has no tokenizer.json, vocab.txt or vocab.json, or cannot be reached"
            )
    if declared in _GENERIC_CLASSES:
        return PreTrainedTokenizerFast.from_pretrained(name, *inputs, **options)
    saved = Tokenizer.from_file(path) if path else None
    if saved and str(declared).startswith("BertTokenizer") and not isinstance(saved.model, models.WordPiece):
        inherited = (
            _BERT | checkpoint.json("special_tokens_map.json") | config
        )  # that class fails on it in 4.57
        inherited = {key: _token(inherited[key]) for key in _BERT}
    else:
        stock = AutoTokenizer.from_pretrained(name, *inputs, trust_remote_code=False, **options)
        if not stock.is_fast:
            return from_python(stock)
        if not saved or _kinds(saved) == _kinds(stock.backend_tokenizer):
            return stock
        inherited = stock.special_tokens_map | {"model_input_names": stock.model_input_names}
    # Version 5 rebuilds the stages as the class expects them, and so gives other ids. The file is the truth.
    return PreTrainedTokenizerFast.from_pretrained(name, *inputs, **inherited | options)


def load(name: str, inputs: tuple[Any, ...], options: Config, *, trust_remote_code: bool) -> Any:
    """The checkpoint's tokenizer as a stock fast one. Its own code runs only if trusted, to be compared."""
    code_options = {"code_revision": options.pop("code_revision")} if "code_revision" in options else {}
    checkpoint = _Checkpoint(name, options)
    if EVO2_NAMES.fullmatch(name) and not os.path.isdir(name):
        return _load_family(EVO2, checkpoint, {}, options)
    if os.path.isfile(name):
        if name.endswith(".json") and "model" in json.loads(Path(name).read_bytes()):
            return PreTrainedTokenizerFast(tokenizer_file=name, **options)
        return from_vocabulary(name, options.pop("merges_file", None), options)
    config = checkpoint.json("tokenizer_config.json")
    custom = _custom_class(config)
    family = custom or config.get("tokenizer_class", "")
    if family not in FAMILIES:
        if custom:
            raise _unknown(custom, name)
        return _load_stock(checkpoint, config, inputs, options)
    stock = _load_family(family, checkpoint, config, options)
    if custom and trust_remote_code:
        original = AutoTokenizer.from_pretrained(
            name, *inputs, trust_remote_code=True, **options | code_options
        )
        compare(stock, original)
    return stock


def _unknown(class_name: str, where: str) -> ValueError:
    return ValueError(
        f"{where} uses the custom tokenizer {class_name}, whose ids hf_dnatok cannot reproduce. It knows "
        f"{', '.join(FAMILIES)} and any tokenizer.json. Load this one without hf_dnatok."
    )


def from_python(original: Any) -> Any:
    """The fast equivalent of a loaded tokenizer of a known family, checked against it."""
    name = type(original).__name__
    if name not in FAMILIES:
        raise _unknown(name, getattr(original, "name_or_path", "") or "This object")
    settings = ("model_max_length", "padding_side", "truncation_side", "model_input_names", "name_or_path")
    config = original.init_kwargs | {key: getattr(original, key) for key in settings}
    config |= {
        key: getattr(original, key) for key in original.SPECIAL_TOKENS_ATTRIBUTES if key.endswith("_token")
    }
    added = config["added_tokens_decoder"] = original.added_tokens_decoder
    vocab = original.get_vocab() if FAMILIES[name].vocab_file else {}
    stock = _from_family(
        name, {t: id for t, id in vocab.items() if id < original.vocab_size or id not in added}, config
    )
    compare(stock, original)
    return stock


def compare(stock: Any, original: Any) -> None:
    """Raise unless `stock` gives the ids of `original` on the probes."""
    source = f"the code of {type(original).__name__}"
    for text in probes(sorted(stock.get_added_vocab()), 300):
        found, expected = (list(t(text, verbose=False)["input_ids"]) for t in (stock, original))
        require_same(found, expected, f"{original.name_or_path}, on {text[:40]!r}", source)
