"""Carbon's `HybridDNATokenizer`: Qwen's vocabulary for text, followed by one of k-mers for DNA."""

import json
from typing import Any

from tokenizers import Regex, Tokenizer, decoders

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG, TWIN_SUFFIX, DnaRegions, with_rule
from hf_dnatok.families.lookup import Config, require_setting

SETTINGS = ("k", "tail", "auto_dna_tags", "dna_start_id", "dna_vocab_size", "dna_special_tokens")
_FILLINGS = {"pad_a": "A", "pad_n": "N"}
_ROUNDED_TO = 128


def _all_tokens(rule: DnaRegions) -> list[str]:
    tokens = rule.tokens()
    return tokens + [f"<unused_{n}>" for n in range(-(rule.first_id + len(tokens)) % _ROUNDED_TO)]


def hybrid(definition: Config, config: Config) -> Tokenizer:
    """Extend the `tokenizer.json` of the text. Only the later class, Carbon-X's, has a `tail`."""
    model, later = definition["model"], "tail" in config
    require_setting(config, "k", range(1, 9))
    require_setting(config, "tail", _FILLINGS)
    if model["type"] != "BPE" or model.get("ignore_merges") or not definition["decoder"]:
        raise ValueError("Carbon's tokenizer.json must be Qwen's, or a byte-level BPE like it")
    added = {token["content"]: token["id"] for token in definition["added_tokens"]}
    vocab = model["vocab"] | added  # or Rust would number the added tokens from the end of the k-mers
    rule = DnaRegions(
        config["k"], len(vocab), _FILLINGS[config.get("tail", "pad_a")], later, [*added.values()]
    )
    tokens = _all_tokens(rule)
    require_setting(config, "dna_start_id", [rule.first_id])
    require_setting(config, "dna_vocab_size", [len(tokens)])
    require_setting(config, "dna_special_tokens", [tokens[:3]])
    config.setdefault("auto_dna_tags", later)

    twins = [token for token in tokens if token in vocab]
    dna = {token + TWIN_SUFFIX * (token in vocab): id for id, token in enumerate(tokens, rule.first_id)}
    tokenizer = Tokenizer.from_str(json.dumps(definition | {"model": model | {"vocab": vocab | dna}}))
    tokenizer.add_special_tokens([OPEN_TAG, CLOSE_TAG])
    tokenizer.pre_tokenizer = with_rule(rule, tokenizer.pre_tokenizer)
    # Decoding drops a filling of N. A token of text that looks the same has a twin, and keeps its letters.
    filling = rf"\A(?=\w{{{rule.k}}}(?: |\z))(?!(?:{'|'.join(twins)})\z)[ACGT]+\KN+"
    steps = [decoders.Replace(Regex(filling), "")] * (rule.filling == "N")
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Replace(TWIN_SUFFIX, ""), tokenizer.decoder])
    return tokenizer


def attributes(rule: DnaRegions) -> dict[str, Any]:
    """Return the attributes of the class that Carbon's models and recipes read."""
    tokens = dict(enumerate(_all_tokens(rule), rule.first_id))
    return {
        "k": rule.k,
        "dna_start_id": rule.first_id,
        "dna_vocab_size": len(tokens),
        "dna_special_tokens": rule.tokens()[:3],
        "dna_begin_token_id": rule.open_id,
        "dna_end_token_id": rule.close_id,
        "oov_token_id": rule.oov_id,
        "kmers": rule.words()[: 4**rule.k],
        "dna_id_to_token": tokens,
        "dna_token_to_id": {token: id for id, token in tokens.items()},
    }
