"""What a batch must hold, in plain Python."""

from hf_dnatok import DNATokenizerFast

COMPLEMENTS = str.maketrans("ACGTacgt", "TGCAtgca")


def flipped(sequence):
    return sequence.translate(COMPLEMENTS)[::-1]


def prepared(tok, kmers=None):
    return DNATokenizerFast.from_tokenizer(tok, raw_sequence=True, kmers=kmers)


def is_bases(tok, id, letters="ACGTU"):
    token = tok.convert_ids_to_tokens(id).lstrip("_Ġ").upper()
    return id not in tok.all_special_ids and bool(token) and set(token) <= set(letters)


def splitmix(key, counter):
    bits = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits >> 32


def masked(rows, maskable, pool, masking, keys):
    """The inputs and labels of all rows, end to end."""
    ids, labels = [], []
    for row, key in zip(rows, keys, strict=True):
        phase = splitmix(key, 1) * masking.run >> 32
        fates = [
            splitmix(key, 3 * ((column + phase) // masking.run) + 3) / 2**32 if token in maskable else 2
            for column, token in enumerate(row)
        ]
        if masking.chosen <= (least := min(fates, default=2)) < 2:
            forced = splitmix(key, 2) / 2**32 * masking.chosen
            fates = [forced if fate == least else fate for fate in fates]
        for column, (token, fate) in enumerate(zip(row, fates, strict=True)):
            labels.append(token if fate < masking.chosen else -100)
            if fate < masking.chosen * masking.masked:
                ids.append(masking.mask_id)
            elif fate < masking.chosen * (masking.masked + masking.replaced):
                ids.append(pool[splitmix(key, 3 * column + 4) * len(pool) >> 32])
            else:
                ids.append(token)
    return ids, labels


def token_labels(labels, offsets, reverse=False):
    """The label of each token's middle base."""
    labels = labels[::-1] if reverse else labels
    return [labels[(start + end - 1) // 2] if end > start else -100 for start, end in offsets]


def unmasked(batch):
    return batch["labels"].where(batch["labels"] != -100, batch["input_ids"])
