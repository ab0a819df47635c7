"""Text in which sequence lies between tags such as `|d__Bacteria|`."""

import numpy as np

_BAR = ord("|")


def _tags(data: np.ndarray) -> list[slice]:
    """The reader has checked that the bars pair up. The other marks have no letters."""
    return [slice(*ends) for ends in np.flatnonzero(data == _BAR).reshape(-1, 2).tolist()]


def blanked(data: np.ndarray) -> np.ndarray:
    """A copy in which no letter of a tag can be taken for a base."""
    bases = data.copy()
    for tag in _tags(data):
        bases[tag] = _BAR
    bases.flags.writeable = False
    return bases


def upper_cased(data: np.ndarray) -> np.ndarray:
    """A copy with the sequence in capitals, and the tags as they are."""
    text = np.frombuffer(data.tobytes().upper(), np.uint8).copy()
    for tag in _tags(data):
        text[tag] = data[tag]
    return text
