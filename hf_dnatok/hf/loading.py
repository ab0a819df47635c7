"""From a checkpoint, or a tokenizer written in Python, to an equivalent stock fast tokenizer."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Tokenizer, models
from transformers import PreTrainedTokenizerFast

from hf_dnatok.errors import UnknownClass
from hf_dnatok.families.lookup import Config, Vocab
from hf_dnatok.families.published import ESM, EVO2, EVO2_NAMES, FAMILIES, MULTIMOLECULE, SAME_AS_FILE, Family
from hf_dnatok.hf import python_classes
from hf_dnatok.hf.checkpoint import (
    REMOTE_CLASS,
    Checkpoint,
    naming_bad_json,
    read_json,
    read_vocabulary,
    unguarded,
    without_hub_options,
    without_paths,
)
from hf_dnatok.hf.python_classes import FAMILY_KEY, SWITCHES
from hf_dnatok.hf.transformers_internals import (
    HandedOver,
    config_overrides,
    extra_special_tokens,
    portable_config,
)

_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_DNABERT1_CLASS = "DNATokenizer"
_BERT: Config = {f"{role.lower()}_token": f"[{role}]" for role in ("UNK", "SEP", "PAD", "CLS", "MASK")}
_BERT["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
_NOT_INHERITED = ("tokenizer_class", "auto_map", "backend", "added_tokens_decoder", *SWITCHES)


def _custom_class(config: Config) -> str | None:
    """Return the name of the class in the checkpoint's own code that its config asks for, if any."""
    auto_map = config.get("auto_map") or {}
    entry = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map
    reference = entry and (entry[1] or entry[0])
    return reference.rpartition(".")[2] if reference and not reference.endswith(REMOTE_CLASS) else None


def _token(value: Any, **flags: bool) -> Any:
    """Convert a token as a config spells it, or a list of them, to what a constructor takes."""
    if isinstance(value, list):
        return [_token(item, **flags) for item in value]
    if not isinstance(value, dict) or "content" not in value:
        return value
    return AddedToken(**{key: item for key, item in value.items() if key != "__type"} | flags)


def _inherited(config: Config) -> Config:
    """Return the entries of a config as the arguments of a stock constructor."""
    return {
        key: _token(value, special=True) if key.endswith(("_token", "_tokens")) else value
        for key, value in portable_config(without_paths(config)).items()
        if key not in _NOT_INHERITED and value is not None
    }


def _from_family(name: str, vocab: Vocab, config: Config) -> Any:
    """Build the Rust form of the Python class `name`."""
    family = FAMILIES[name]
    config = family.defaults | config
    options = _inherited(config)
    backend = family.build(vocab, options)
    added = {int(id): _token(token) for id, token in config.get("added_tokens_decoder", {}).items()}
    if family.has_rule:  # whose own tokens keep their flags
        added = {id: token for id, token in added.items() if backend.token_to_id(token.content) != id}
    backend.add_tokens([python_classes.check_flags(added[id]) for id in sorted(added)])
    for id, token in added.items():
        if backend.token_to_id(token.content) != id:
            raise ValueError(
                f"the added token {token.content!r} has id {id}, which {name}'s vocabulary does not allow"
            )
    stock = PreTrainedTokenizerFast(tokenizer_object=HandedOver(backend), **options | {FAMILY_KEY: name})
    python_classes.read_switches(stock, family, config)
    python_classes.follow_all(stock, family)
    return stock


def _with_side_files(checkpoint: Checkpoint, config: Config, options: Config) -> Config:
    """Merge the config, the older files of special and added tokens, and the user's options."""
    if "added_tokens_decoder" not in config:
        added = {id: AddedToken(token) for token, id in checkpoint.json("added_tokens.json").items()}
        config = config | checkpoint.json("special_tokens_map.json") | {"added_tokens_decoder": added}
    if template := checkpoint.file("chat_template.jinja"):
        config = config | {"chat_template": Path(template).read_text(encoding="utf-8")}
    return without_paths(config | without_hub_options(options)) | {"name_or_path": checkpoint.name}


def _own_settings(checkpoint: Checkpoint, family: Family) -> Config:
    """Return what the class's own file of settings holds."""
    path = checkpoint.file(*family.settings_files)
    settings = read_json(path) if path else {}
    if unknown := sorted(settings.keys() - set(family.settings)):
        raise ValueError(f"{path} has the setting {unknown[0]!r}, which hf_dnatok does not reproduce")
    return settings


def _vocab_file(checkpoint: Checkpoint, options: Config, filename: str, class_name: str) -> str:
    if path := options.get("vocab_file") or checkpoint.file(filename):
        return path
    raise FileNotFoundError(f"{checkpoint.name} has no {filename}, which {class_name} needs")


def _load_family(name: str, checkpoint: Checkpoint, config: Config, options: Config) -> Any:
    family = FAMILIES[name]
    filename = family.vocab_file
    vocab = read_vocabulary(_vocab_file(checkpoint, options, filename, name)) if filename else {}
    if family.reads_config:
        config = config | _own_settings(checkpoint, family)
        return _from_family(name, vocab, _with_side_files(checkpoint, config, options))
    return _from_family(name, vocab, without_hub_options(options) | {"name_or_path": checkpoint.name})


def _load_saved_family(checkpoint: Checkpoint, config: Config, options: Config) -> Any:
    """Load a family that this package saved. Its backend changes only if loading gives it other tokens."""
    switches = {switch: options.pop(switch) for switch in SWITCHES if switch in options}
    family = FAMILIES.get(config[FAMILY_KEY])
    if family and family.has_rule:
        for name in options.keys() & family.settings:
            python_classes.refuse_change(name, config.get(name), options[name])
        with tempfile.TemporaryDirectory() as folder:
            readable = unguarded(_vocab_file(checkpoint, {}, "tokenizer.json", config[FAMILY_KEY]), folder)
            stock = PreTrainedTokenizerFast.from_pretrained(
                checkpoint.name, **options | {"tokenizer_file": readable}
            )
        stock.init_kwargs.pop("tokenizer_file", None)  # or each load would have another fingerprint
    else:
        stock = PreTrainedTokenizerFast.from_pretrained(checkpoint.name, **options)
    if family:
        python_classes.read_switches(stock, family, switches)
        grew = len(stock.added_tokens_decoder) > len(
            checkpoint.json("tokenizer.json").get("added_tokens", ())
        )
        if grew or switches or any(key.endswith("_token") for key in options):
            python_classes.follow_all(stock, family)
    return stock


def from_vocabulary(
    vocab_file: str | os.PathLike, merges_file: str | os.PathLike | None, options: Config
) -> Any:
    """Load bare vocabulary files as BPE, as ESM's tokenizer if they have `<cls>`, or else as cased BERT's."""
    if merges_file:
        unknown = options.get("unk_token")
        with naming_bad_json([vocab_file]):
            model = models.BPE.from_file(
                str(vocab_file), str(merges_file), **{"unk_token": str(unknown)} if unknown else {}
            )
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), **options)
    vocab = read_vocabulary(vocab_file)
    if "<cls>" in vocab:
        return _from_family(ESM, vocab, options)
    return transformers.BertTokenizerFast(str(vocab_file), **{"do_lower_case": False} | options)


def construct(inputs: tuple[Any, ...], options: Config) -> Any:
    """Build the stock tokenizer for the arguments of our constructor."""
    if options.get("vocab_file") and not (options.get("tokenizer_file") or options.get("tokenizer_object")):
        return from_vocabulary(options.pop("vocab_file"), options.pop("merges_file", None), options)
    family = FAMILIES.get(options.get(FAMILY_KEY, ""))
    switches = {switch: options.pop(switch) for switch in SWITCHES if family and switch in options}
    with naming_bad_json([options.get("tokenizer_file")]):
        stock = PreTrainedTokenizerFast(*inputs, **options)
    if family:
        python_classes.read_switches(stock, family, switches)
        if switches:
            python_classes.follow_all(stock, family)
    return stock


def arguments_of(stock: Any) -> Config:
    """Return the arguments with which `construct` builds a copy of `stock`."""
    saved = {key: value for key, value in stock.init_kwargs.items() if key not in _NOT_INHERITED}
    present = {key: vars(stock).get(key, value) for key, value in without_paths(saved).items()}
    tokens = (
        dict.fromkeys(key for key in saved if key in stock.SPECIAL_TOKENS_ATTRIBUTES)
        | stock.special_tokens_map
    )
    tokens["additional_special_tokens"] = list(extra_special_tokens(stock))
    return portable_config(present) | tokens | {"tokenizer_object": stock._tokenizer}


def _load_vocabulary(checkpoint: Checkpoint, config: Config, options: Config) -> Any:
    if not (path := options.get("vocab_file") or checkpoint.file("vocab.txt", "vocab.json")):
        raise FileNotFoundError(
            f"{checkpoint.name} has no tokenizer.json, vocab.txt or vocab.json, or cannot be reached"
        )
    merges = options.get("merges_file") or checkpoint.file("merges.txt")
    config = _with_side_files(checkpoint, config, options)
    added = {int(id): _token(token) for id, token in config["added_tokens_decoder"].items()}
    unset = {key: None for key, value in config.items() if key.endswith("_token") and value is None}
    switches = {switch: config[switch] for switch in SWITCHES if switch in config}
    options = _inherited(config) | unset | switches | {"added_tokens_decoder": added}
    return from_vocabulary(path, merges, options)


def _stage_types(backend: Tokenizer) -> list[type]:
    return [type(stage) for stage in (backend.normalizer, backend.pre_tokenizer, backend.model)]


def _load_model_class(checkpoint: Checkpoint, declared: str, config: Config, options: Config) -> Any:
    """Load a checkpoint that names one of the model classes of transformers, such as `BertTokenizer`."""
    path = options.get("tokenizer_file") or checkpoint.file("tokenizer.json")
    saved = Tokenizer.from_file(path) if path else None
    not_wordpiece = saved and not isinstance(saved.model, models.WordPiece)  # on which 4.57 fails
    if declared == _DNABERT1_CLASS or (declared.startswith("BertTokenizer") and not_wordpiece):
        inherited = _BERT | checkpoint.json("special_tokens_map.json") | config
        inherited = {key: _token(inherited[key]) for key in _BERT}
    else:
        stock = transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, trust_remote_code=False, **options
        )
        if not stock.is_fast:
            return from_python(stock)
        if not saved or _stage_types(saved) == _stage_types(stock.backend_tokenizer):
            return stock
        inherited = stock.special_tokens_map | {"model_input_names": stock.model_input_names}
    # Version 5 rebuilds the stages as the class expects them, and so gives other ids. The file is the truth.
    return PreTrainedTokenizerFast.from_pretrained(checkpoint.name, **inherited | options)


def _load_checkpoint(checkpoint: Checkpoint, config: Config, options: Config) -> Any:
    if (custom := _custom_class(config)) in SAME_AS_FILE:
        named = checkpoint.json("special_tokens_map.json") | config
        defaults = {role: token for role, token in SAME_AS_FILE[custom].items() if role not in named}
        options = defaults | checkpoint.own_files(config) | config_overrides(config) | options
        return PreTrainedTokenizerFast.from_pretrained(checkpoint.name, **options)
    if custom:
        if custom not in FAMILIES or custom in MULTIMOLECULE:  # whose classes come from their package
            raise _unknown(custom, checkpoint.name)
        return _load_family(custom, checkpoint, config, options)
    declared = config.get("tokenizer_class") or checkpoint.json("config.json").get("tokenizer_class") or ""
    if declared in FAMILIES:
        return _load_family(declared, checkpoint, config, options)
    generic = declared in _GENERIC_CLASSES or not (
        declared or checkpoint.json("config.json").get("model_type")
    )
    if not (options.get("tokenizer_file") or checkpoint.file("tokenizer.json")):
        if declared == _DNABERT1_CLASS:  # which keeps case, whatever its config says
            return _load_vocabulary(checkpoint, config | {"do_lower_case": False}, options)
        if generic and not declared:
            return _load_vocabulary(checkpoint, config, options)
    options = checkpoint.own_files(config) | config_overrides(config) | options
    if not generic:
        return _load_model_class(checkpoint, declared, config, options)
    if FAMILY_KEY in config:
        return _load_saved_family(checkpoint, config, options)
    return PreTrainedTokenizerFast.from_pretrained(checkpoint.name, **options)


def load(name: str, options: Config) -> Any:
    """Load the checkpoint's tokenizer as a stock fast one. None of the checkpoint's own code runs."""
    checkpoint = Checkpoint(name, options)
    if EVO2_NAMES.fullmatch(name) and not os.path.isdir(name):
        return _load_family(EVO2, checkpoint, {}, options)
    if os.path.isfile(name):
        kind = "tokenizer_file" if name.endswith(".json") and "model" in read_json(name) else "vocab_file"
        return construct((), without_hub_options(options) | {kind: name})
    with naming_bad_json(checkpoint.json_files()):
        return _load_checkpoint(checkpoint, checkpoint.json("tokenizer_config.json"), options)


def load_own_code(name: str, options: Config) -> Any:
    """Load the tokenizer with the checkpoint's own code, or return None if it has none."""
    if os.path.isfile(name) or EVO2_NAMES.fullmatch(name):
        return None
    checkpoint = Checkpoint(name, options)
    if not _custom_class(config := checkpoint.json("tokenizer_config.json")):
        return None
    options = checkpoint.own_files(config) | options
    return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=True, **options)


def _unknown(class_name: str, where: str) -> UnknownClass:
    return UnknownClass(
        f"{where} uses the custom tokenizer {class_name}, whose ids hf_dnatok cannot reproduce.\n"
        "If it is a PreTrainedTokenizerFast that adds only a constructor, give trust_remote_code=True.\n"
        'Otherwise load it without hf_dnatok, or see "Adding a family" in docs/development.md.'
    )


def only_constructs(original: Any) -> bool:
    """Return whether a tokenizer is a stock fast one whose class overrides no method but the constructor."""
    classes = type(original).__mro__
    if PreTrainedTokenizerFast not in classes:
        return False
    own = [cls for cls in classes if cls not in PreTrainedTokenizerFast.__mro__]
    methods = {name for cls in own for name, member in vars(cls).items() if hasattr(member, "__get__")}
    return methods.intersection(dir(PreTrainedTokenizerFast)) <= {"__init__"}


def from_python(original: Any) -> Any:
    """Build the fast equivalent of a loaded Python tokenizer of a known family."""
    name = type(original).__name__
    if name not in FAMILIES:
        raise _unknown(name, getattr(original, "name_or_path", "") or "This object")
    settings = ("model_max_length", "padding_side", "truncation_side", "model_input_names", "name_or_path")
    family, added = FAMILIES[name], original.added_tokens_decoder
    present = [
        key for key in (*settings, *SWITCHES, *family.settings, "chat_template") if hasattr(original, key)
    ]
    roles = {
        key: getattr(original, key) for key in original.SPECIAL_TOKENS_ATTRIBUTES if key.endswith("_token")
    }
    known = {str(token) for token in added.values()}
    config = portable_config(original.init_kwargs) | {key: getattr(original, key) for key in present}
    config |= {
        role: token if token in known else None for role, token in roles.items() if role != "unk_token"
    }
    config |= {"added_tokens_decoder": added, "additional_special_tokens": []}
    if family.vocab_file == "tokenizer.json":  # Carbon's class holds the tokenizer for text
        vocab = json.loads(original._base_tokenizer.backend_tokenizer.to_str())
    else:
        tokens = original.get_vocab().items() if family.vocab_file else ()
        vocab = {token: id for token, id in tokens if id < original.vocab_size or id not in added}
    stock = _from_family(name, vocab, config)
    # The constructor would add the tokens that were only assigned, which the original has not done.
    with python_classes.following(stock, family):
        for role, token in roles.items():
            setattr(stock, role, token)
    extra_special_tokens(stock).extend(extra_special_tokens(original))
    return stock
