"""Which characters are sequence. The rule is the same in every format."""

import string

import numpy as np

_SEQUENCE = (string.ascii_letters + "-.*?").encode()


def letters(uppercase: bool) -> np.ndarray:
    """For each byte, the base that it stands for, or 0 if it is none."""
    table = np.zeros(256, np.uint8)
    table[list(_SEQUENCE)] = list(_SEQUENCE.upper() if uppercase else _SEQUENCE)
    return table


def refusal(byte: int) -> str:
    """Why `byte` cannot be in a sequence."""
    shown = repr(chr(byte)) if 32 <= byte < 127 else f"the byte 0x{byte:02x}"
    return f"{shown} is not sequence; a sequence holds only letters and - . * ?"
