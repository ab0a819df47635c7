"""Python classes that do what each family's own does, as references for the checkpoints of that family."""

import re
from pathlib import Path

from transformers import AutoTokenizer, EsmTokenizer, PreTrainedTokenizer

from tests.checkpoints import FILES, ROLES, kmers


def named(style, roles):
    return {f"{role.lower()}_token": style.format(role) for role in roles.split()}


class Lookup(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "vocab.txt"}  # noqa: RUF012
    model_input_names = ("input_ids", "attention_mask")
    fixed_unknown, joiner = None, ""

    def __init__(self, vocab_file=None, **options):
        if vocab_file:
            self.tokens = [line.split()[0] for line in Path(vocab_file).read_text().splitlines()]
        self.ids = {token: id for id, token in enumerate(self.tokens)}
        super().__init__(**self.defaults | options)

    @property
    def vocab_size(self):
        return len(self.tokens)

    def get_vocab(self):
        return self.ids | self.added_tokens_encoder

    def _convert_token_to_id(self, token):
        return self.ids.get(token, self.ids[self.fixed_unknown or self.unk_token])

    def _convert_id_to_token(self, index):
        return self.tokens[index]

    def convert_tokens_to_string(self, tokens):
        return self.joiner.join(tokens)

    def save_vocabulary(self, folder, filename_prefix=None):
        Path(folder, "vocab.txt").write_text("\n".join(self.tokens))
        return (f"{folder}/vocab.txt",)


class HyenaDNATokenizer(Lookup):
    tokens = ("[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]", *"ACGTN")
    defaults = named("[{}]", "BOS CLS SEP PAD MASK UNK") | {"eos_token": "[SEP]", "padding_side": "left"}
    model_input_names, fixed_unknown = ("input_ids",), "[UNK]"

    def _tokenize(self, text):
        return list(text)

    def build_inputs_with_special_tokens(self, first, second=None):
        return [id for ids in (first, second) if ids is not None for id in (*ids, self.sep_token_id)]


class CaduceusTokenizer(HyenaDNATokenizer):
    def _tokenize(self, text):
        return list(text.upper())


class DNAKmerTokenizer(Lookup):
    defaults = named("<{}>", "pad mask") | {"unk_token": "<oov>", "bos_token": "<s>", "eos_token": "</s>"}
    fixed_unknown = "<oov>"

    def __init__(self, vocab_file, k, add_bos_token=True, add_eos_token=False, **options):
        super().__init__(vocab_file, k=k, **options)
        self.k, self.add_bos_token, self.add_eos_token = k, add_bos_token, add_eos_token

    def _tokenize(self, text):
        tags = "|".join(re.escape(token) for token in self.tokens if token[0] == "<")
        return re.findall(rf"{tags}|[A-Z]{{1,{self.k}}}|[\s\S]", text)

    def build_inputs_with_special_tokens(self, first, second=None):
        end = [self.eos_token_id] * self.add_eos_token
        return (
            [self.bos_token_id] * self.add_bos_token + first + end + ([] if second is None else second + end)
        )


class RNABertTokenizer(EsmTokenizer):
    def __init__(self, vocab_file, **options):
        super().__init__(vocab_file, **named("[{}]", "UNK CLS SEP PAD MASK BOS EOS") | options)

    def build_inputs_with_special_tokens(self, first, second=None):
        rows = [ids for ids in (first, second) if ids is not None]
        return [id for ids in rows for id in (self.cls_token_id, *ids, self.sep_token_id)]


class ProteinTokenizer(Lookup):
    defaults = named("<{}>", "unk cls pad mask eos") | {"bos_token": "<cls>", "sep_token": "<eos>"}
    swap, joiner = "", " "

    def __init__(self, vocab_file, **options):
        if not options.get("extra_special_tokens"):
            options.setdefault("additional_special_tokens", ["<null>"])
        super().__init__(vocab_file, **options)

    def _tokenize(self, text):
        config, k = self.init_kwargs, self.init_kwargs.get("nmers", 1)
        text = text.upper() if config.get("do_upper_case", True) else text
        if self.swap and config.get("replace_{}_with_{}".format(*self.swap), True):
            text = text.replace(*self.swap)
        if config.get("codon") and len(text) % 3:
            raise ValueError("not whole codons")
        return [text[i : i + k] for i in range(0, len(text) - k + 1, 3 if config.get("codon") else 1)]

    def build_inputs_with_special_tokens(self, first, second=None):
        rest = [] if second is None else [self.sep_token_id, *second]
        return [self.bos_token_id, *first, *rest, self.eos_token_id]


class RnaTokenizer(ProteinTokenizer):
    swap = "TU"


class DnaTokenizer(ProteinTokenizer):
    swap = "UT"


class LCATokenizer(PreTrainedTokenizer):
    def __init__(self, kmer, shift):
        self.kmer, self.shift = kmer, shift
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *kmers(kmer, "ACGT")]
        self.vocab = {token: id for id, token in enumerate(tokens)}
        super().__init__(**ROLES)

    vocab_size = property(lambda self: len(self.vocab))

    def get_vocab(self):
        return self.vocab

    def tokenize(self, text, **_):
        return [text[i : i + self.kmer] for i in range(0, len(text) - self.kmer + 1, self.shift)]

    def _convert_token_to_id(self, token):
        return self.vocab.get(token, 1)

    def build_inputs_with_special_tokens(self, first, second=None):
        return [2, *first, 3, *([] if second is None else [*second, 3])]


def own_class(name, folder, **options):
    """The reference for the checkpoint `name`, loaded from `folder`."""
    class_name = FILES[name][0]["tokenizer_class"] if name in FILES else ""
    return globals().get(class_name, AutoTokenizer).from_pretrained(folder, **options)
