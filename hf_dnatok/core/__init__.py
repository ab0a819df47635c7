"""The one way from rows of text to a caller's arrays. `Encoder.encode` shows the whole flow."""

from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.core.request import Request

__all__ = ["Encoder", "Request", "Tally"]
