"""The work behind `hf-dnatok compile`."""

import contextlib
from collections.abc import Iterable

from hf_dnatok import cache
from hf_dnatok.engines.processors import portable_name
from hf_dnatok.families.preparation import ADJACENT, OVERLAPPING
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.startup.background import Process


def definitions_of(model: str) -> set[tuple[str, int]]:
    """The model's definition as it loads, and as each way of preparing sequence changes it."""
    loaded = DNATokenizerFast.from_pretrained(model)
    forms = [loaded, DNATokenizerFast.from_tokenizer(loaded, uppercase=True)]
    for kmers in (None, ADJACENT, OVERLAPPING) if loaded._alphabet().word_size > 1 else (None,):
        for keep_case in (False, True):
            with contextlib.suppress(ValueError):  # the vocabulary cannot be cut that way
                forms.append(loaded._for_sequence(kmers, keep_case))
    return {(form._encoder().reference.definition, form._overlap) for form in forms}


def fill_cache(models: Iterable[str], *, portable: bool) -> None:
    """Compile every kernel for this processor and, at the same time, for its whole class.

    Raises `OSError` with the reason if that fails.
    """
    definitions = [definition for model in models for definition in definitions_of(model)]
    cache.publish()
    job = {"definitions": definitions, "everything": True, "niceness": 0}
    processes = [Process(job)]
    if portable:
        processes.append(
            Process(job | {"definitions": []}, NUMBA_CPU_NAME=portable_name(), NUMBA_CPU_FEATURES="")
        )
    for process in processes:
        process.popen.wait()
        if reason := process.failure():
            raise OSError(f"could not compile into {cache.folder()}: {reason}")
