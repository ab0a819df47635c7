"""Carbon's rules, stated as rewrites of the text, and small checkpoints that follow them."""

import json
import re
from pathlib import Path

from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizer, PreTrainedTokenizerFast

from tests.checkpoints import dna, kmers
from tests.kernels.text_models import STYLES, with_splits

SETTINGS = {
    "carbon": {"k": 6, "auto_dna_tags": False},
    "carbon-x": {"k": 3, "tail": "pad_n", "auto_dna_tags": True},
}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>\n{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>\n{% endif %}{% endfor %}"
)

_pieces = st.one_of(
    st.sampled_from(["<dna>", "</dna>"]),
    st.text("ACGT", max_size=30),
    st.text("ACGTacgtNRu", max_size=16),
    st.sampled_from(
        ["<oov>", "<|endoftext|>", "<think>", "<sp>", "<dna", "</", " ", "\n", "\x1c", "The gene's"]
    ),
)
plain_texts = st.lists(_pieces, max_size=8).map("".join)
_hard = st.sampled_from(
    ["é", "e\u0301", "ß", "ﬅ", "\u3000", "日本", "ATG GCC A\tTT  GA CGTAC ", "A C G T A C "]
)
hard_texts = st.lists(_pieces | _hard, max_size=8).map("".join)


def write(name, folder):
    backend = with_splits(Tokenizer(models.BPE()), STYLES["qwen"])
    backend.normalizer, backend.decoder = normalizers.NFC(), decoders.ByteLevel()
    text = ["The gene's <sp> user assistant 日本\nCCCCCC\nCNN"] * 9 + [dna(9, seed) for seed in range(20)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        text, trainers.BpeTrainer(vocab_size=320, initial_alphabet=alphabet, show_progress=False)
    )
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    backend.add_tokens([AddedToken("<think>", normalized=False)])
    backend.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "HybridDNATokenizer",
        "auto_map": {"AutoTokenizer": ["tokenizer.HybridDNATokenizer", None]},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "dna_config.json").write_text(json.dumps(SETTINGS[name]))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def _parts(text):
    """Text at even indices, and regions with their tags at odd ones."""
    return re.split(r"(?s)(<dna>.*?(?:</dna>|\Z)|(?:\A|(?<=</dna>))(?:(?!<dna>).)*?</dna>)", text)


def _tag_runs(text):
    def join(found):
        return joined if len(joined := "".join(found[0].split())) >= 12 else found[0]

    def tag(found):
        size, others = len(found[0]), len(re.sub("[ACGT]", "", found[0].upper()))
        taken = size >= 12 and others / size <= 0.2 if others else size >= 6
        return f"<dna>{found[0]}</dna>" if taken else found[0]

    text = re.sub(r"(?<![A-Za-z])[ACGT]{1,5}(?:[ \t]+[ACGT]{1,5}){5,}(?![A-Za-z])", join, text)
    return re.sub("(?ai)[ACGTRYSWKMBDHVN]+", tag, text)


class HybridDNATokenizer(PreTrainedTokenizer):
    model_input_names = ("input_ids", "attention_mask")

    def __init__(self, folder, **settings):
        vars(self).update(json.loads(Path(folder, "dna_config.json").read_text()) | settings)
        self._base_tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(Path(folder, "tokenizer.json")))
        self.filling = "N" if vars(self).get("tail") == "pad_n" else "A"
        short = [kmer.ljust(self.k, "N") for size in range(1, self.k) for kmer in kmers(size)]
        tokens = ["<dna>", "</dna>", "<oov>", *kmers(self.k), *short * (self.filling == "N")]
        self.dna = {token: id for id, token in enumerate(tokens, len(self._base_tokenizer))}
        super().__init__(eos_token="<|endoftext|>", pad_token="<|endoftext|>")

    vocab_size = property(lambda self: len(self._base_tokenizer) + len(self.dna))

    def get_vocab(self):
        return self.dna | self._base_tokenizer.get_vocab()

    def _convert_token_to_id(self, token):
        return self.get_vocab()[token]

    def __call__(self, text, auto_dna_tags=None, **_):
        if self.auto_dna_tags if auto_dna_tags is None else auto_dna_tags:
            if "tail" in vars(self):
                text = "".join(part if n % 2 else _tag_runs(part) for n, part in enumerate(_parts(text)))
            elif "<dna>" not in text:
                text = f"<dna>{text}</dna>"
        tokens = []
        for n, part in enumerate(_parts(text)):
            if n % 2 == 0:
                tokens += [(id, -1) for id in self._base_tokenizer.encode(part)]
                continue
            bases = part.removeprefix("<dna>").removesuffix("</dna>").strip().upper()
            tokens += [(self.dna["<dna>"], 0)] * part.startswith("<dna>")
            for kmer in (bases[i : i + self.k] for i in range(0, len(bases), self.k)):
                clean = not kmer.strip("ACGT")
                tokens.append(
                    (self.dna[kmer.ljust(self.k, self.filling) if clean else "<oov>"], len(kmer) * clean)
                )
            tokens += [(self.dna["</dna>"], 0)] * part.endswith("</dna>")
        ids, mask = [id for id, _ in tokens], [size for _, size in tokens]
        return {"input_ids": ids, "attention_mask": [1] * len(ids), "token_mask": mask}
