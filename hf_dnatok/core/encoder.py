"""The entry point that every call goes through, and its record of where rows went."""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.core import checks, drivers, tags
from hf_dnatok.core.decoding import Decoder, read_decoder
from hf_dnatok.core.flat import FlatColumn
from hf_dnatok.core.labels import UNPOOLED, token_labels, unpooled_labels
from hf_dnatok.core.preparation import Preparation
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.region_outputs import encode_regions, mirrored_labels
from hf_dnatok.core.request import Request, Texts, size_of, strings_of
from hf_dnatok.core.results import Result, redeliver
from hf_dnatok.core.routes import REFUSED_ROW, Routes
from hf_dnatok.core.token_masks import TokenMasks
from hf_dnatok.core.unknown_bases import UnknownBasesCheck
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.devices import resolve_device
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import Unsupported
from hf_dnatok.passes.outputs import BASE_TO_TOKEN, OFFSETS, SAMPLES
from hf_dnatok.passes.rows import Rows
from hf_dnatok.runtime.gate import Gate
from hf_dnatok.runtime.threads import lazy

LIVE_MODEL = "the backend was fetched, and the call is too short to pay for looking for edits"


@dataclass
class Tally:
    """What a tokenizer has done so far. It outlasts edits, and the tokenizer's encoders share it."""

    kernel_rows: int = 0
    early_rows: int = 0  # which Rust answered before the kernels were ready
    rust_rows: Counter[str] = field(default_factory=Counter)  # by reason
    unchecked: float = 0.0  # the fraction of a row that `validate` has yet to check
    warned_of_crowding: bool = False
    unknown_bases: UnknownBasesCheck = field(default_factory=UnknownBasesCheck)


class Encoder:
    """Encodes text with one definition: on the kernels where it can, and otherwise in Rust."""

    def __init__(self, definition: str, preparation: Preparation, tally: Tally) -> None:
        parsed = Definition(definition)
        self.reference, self.gate = Reference(parsed, preparation), Gate(parsed, preparation.overlap)
        self.tally = tally
        # Reading the vocabulary takes milliseconds, so the definition is searched for a bar first.
        self.keeps_tags = preparation.raw and '"|"' in definition and self.reference.vocabulary.has_tags
        self._prepared: dict[Preparation, Encoder] = {}

    def prepared(self, preparation: Preparation) -> "Encoder":
        """Return the encoder of the same model with another preparation."""
        if preparation == self.reference.preparation:
            return self
        if preparation not in self._prepared:
            definition = self.reference.prepared_definition(preparation)
            self._prepared[preparation] = Encoder(definition, preparation, self.tally)
        return self._prepared[preparation]

    def encode(self, texts: Texts, request: Request) -> Result:
        """Carry out a request."""
        if request.labels:
            return self._encode_labelled(texts, request)
        if self.keeps_tags and (request.bases is not None or tags.tagged_rows(texts)):
            return self._encode_tagged(texts, request)
        if self.reference.regions:
            return encode_regions(self._encode, self.reference, self.token_masks, texts, request)
        return self._encode(texts, request)

    def _encode_labelled(self, texts: Texts, request: Request) -> Result:
        """Encode with offsets, and use those to give each token a label. Or leave the labels unpooled."""
        pooled, columns, labels = request.pooling != UNPOOLED, request.labels or {}, {}
        if not pooled and BASE_TO_TOKEN not in request.keys:
            request.keys += (BASE_TO_TOKEN,)
        keys = tuple(dict.fromkeys([*request.keys, *[OFFSETS] * pooled, SAMPLES]))
        result = self.encode(texts, replace(request, labels=None, keys=keys, tensors="np", flat=True))
        batch, plan, overlapping = result.flat_batch(), result.plan, bool(self.reference.overlap)
        bounds = plan.bounds if pooled else plan.base_bounds
        for key, column in columns.items():
            if pooled:
                rules = request.pooling, overlapping, not self.tally.warned_of_crowding
                if self.reference.regions and request.reverse is not False:
                    column = mirrored_labels(self.reference, texts, request, column)
                values, crowded = token_labels(column, batch, request.reverse, *rules)
                self._warn_of_crowding(crowded)
            else:
                tokens = FlatColumn(result.data[BASE_TO_TOKEN], bounds)
                values = unpooled_labels(column, result.data[SAMPLES], tokens)
            labels[key] = FlatColumn(values, bounds)
        return redeliver(result, labels, request, resolve_device(request.device))

    def _warn_of_crowding(self, features: int) -> None:
        if features and not self.tally.warned_of_crowding:
            self.tally.warned_of_crowding = True
            warnings.warn(
                f"{features:,} of the features in this batch's labels must share a token with another, and "
                'so are lost or merged. pooling="none" keeps the label of every base, and pooling="middle" '
                "takes each token's from its middle base. Later batches give no warning.",
                stacklevel=2,
            )

    def _encode_tagged(self, texts: Texts, request: Request) -> Result:
        """Upper-case the rows outside their tags, and encode them with tables that leave case alone."""
        preparation = self.reference.preparation
        if request.bases is None:
            flipped = np.broadcast_to(request.reverse, len(texts))
            if rows := [row for row in tags.tagged_rows(texts) if flipped[row]]:
                raise ValueError(f"row {rows[0]} {tags.NO_FLIP}")
            text, bases = tags.separate_rows(texts, preparation.uppercase)
            texts = text if isinstance(texts, Rows) else strings_of(text)
            request = replace(request, bases=bases)
        return self.prepared(replace(preparation, uppercase=False))._encode(texts, request)

    def _encode(self, texts: Texts, request: Request) -> Result:
        reference, tally, device = self.reference, self.tally, request.device
        if device != "cpu":
            device = resolve_device(device)
            if request.tensors == "pt":
                torch_module(device)  # raises if torch cannot reach that device

        if request.live_model is not None:
            result = drivers.in_rust(reference, texts, request, device)
            tally.rust_rows[LIVE_MODEL] += len(texts)
        elif self.gate.open or self._kernels_ready(texts, request):
            try:
                result = self.routes.run(texts, request, device)
                tally.kernel_rows += len(texts) - result.rust_rows
                if result.rust_rows:
                    tally.rust_rows[REFUSED_ROW] += result.rust_rows
            except Unsupported as error:
                result = self._without_tables(texts, request, device)
                tally.rust_rows[str(error)] += len(texts)
        else:
            result = drivers.in_rust(reference, texts, request, device)
            tally.early_rows += len(texts)
        result.reference, result.texts = reference, texts

        if result.suspect and not request.quiet:
            tally.unknown_bases.warn(reference, texts, request, result)
        if request.validate:
            samples = len(texts) // (1 + request.pair)
            chosen, tally.unchecked = checks.sample(samples, request.validate, tally.unchecked)
            checks.compare(reference, texts, request, result, chosen, "row")
        return result

    def _kernels_ready(self, texts: Texts, request: Request) -> bool:
        """Return whether to use the kernels, waiting for them if the request cannot do without."""
        on_gpu = isinstance(texts, Rows) and not texts.on_host
        needed = on_gpu or bool(request.needs_kernels or request.validate) or not drivers.rust_can(request)
        return self.gate.ready(size_of(texts), len(texts), needed=needed)

    def _without_tables(self, texts: Texts, request: Request, device: str) -> Result:
        """Encode in Rust. For the keys that Rust lacks, the kernels lay its tokens out."""
        if drivers.rust_can(request):
            return drivers.in_rust(self.reference, texts, request, device)
        try:
            return drivers.in_passes(CPU, self.reference, None, texts, request, device)
        except Unsupported as error:
            raise ValueError(f"{request.keys[-1]} is not available for this call: {error}") from None

    @lazy
    def routes(self) -> Routes:
        """The routes to the kernels, once those are ready. Raises `Unsupported` if there are no tables."""
        self.gate.ready(needed=True)
        return Routes(self.reference, self.gate)

    @lazy
    def token_masks(self) -> TokenMasks:
        return TokenMasks(self.reference.regions)

    @lazy
    def decoder(self) -> Decoder | None:
        """A table of each id's text, or None if the tokenizer's decoder looks across tokens."""
        return read_decoder(self.reference)
