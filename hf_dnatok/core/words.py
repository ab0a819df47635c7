"""Which word each token is of, where that needs no pre-tokenizer."""

from hf_dnatok.compiler.definition import Template
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.core.request import Request
from hf_dnatok.kernels.fields import FIRST_SEQUENCE, WINDOW_FIELDS
from hf_dnatok.passes.plan import Plan


def word_ids(
    program: ScanProgram, template: Template, texts: tuple[str, ...], request: Request, plan: Plan, row: int
) -> list[int | None] | None:
    """`Encoding.word_ids` of an output row; or None, unless every token is a word or each text is one."""
    if request.shape.truncate_left:  # which may not count the tokens that it skips
        return None
    window, letters = plan.windows[row].tolist(), program.one_word
    words: list[int | None] = []
    for part, _ in template.parts.tolist():
        if part >= 0:
            words.append(None)
            continue
        source, skip, keep = window[(FIRST_SEQUENCE - part) * WINDOW_FIELDS :][:WINDOW_FIELDS]
        if letters is None:
            words += range(skip, skip + keep)
        elif request.reverse is False and not texts[source].encode().translate(None, letters.encode()):
            words += [0] * keep
        else:
            return None
    padding = [None] * (int(plan.bounds[row + 1] - plan.bounds[row]) - len(words))
    return padding + words if request.shape.pad_left else words + padding
