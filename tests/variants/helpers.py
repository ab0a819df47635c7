"""The rules, in plain Python."""

from itertools import takewhile

from tests.genome.helpers import padded

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


def windows(bases, pos, ref, alt, start, end, keep_length):
    """The reference and alternate strings."""
    left, stop = padded(bases, start, pos - 1), pos - 1 + len(ref)
    if keep_length:
        return padded(bases, start, end), (left + alt + padded(bases, stop, end + len(ref)))[: end - start]
    return padded(bases, start, end), left + alt + padded(bases, stop, end)


def _shared(a, b):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


def spans(ref, alt):
    prefix = _shared(ref, alt)
    suffix = _shared(ref[prefix:][::-1], alt[prefix:][::-1])
    return [prefix, len(ref) - suffix], [prefix, len(alt) - suffix]
