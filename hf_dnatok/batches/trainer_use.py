"""What a `Trainer` will do with the batch that it has asked for.

It tells a collator nothing, so it is found on the call stack. A forked worker has a copy of that stack, and a
spawned one gets the answer with its pickled collator.
"""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

from hf_dnatok.hf.transformers_internals import attention_of

LOSS_WEIGHT = "loss_weight"


@dataclass(frozen=True)
class TrainerUse:
    """How a batch will be used. The defaults describe one that goes to the model whole."""

    evaluating: bool = False  # `Trainer` then expects one row for each item
    parallel: bool = False  # `DataParallel` splits it by rows
    dispatched_to: int = 0  # the processes among which accelerate shares out the rows of an iterable dataset
    attention: str | None = None  # the model's implementation
    ignores_weights: bool = False  # neither the model nor a loss of the user's takes `loss_weight`


def _ignores_weights(trainer: Any, stock: Any) -> bool:
    return (
        type(trainer).compute_loss is stock.compute_loss
        and type(trainer).training_step is stock.training_step
        and LOSS_WEIGHT not in inspect.signature(trainer.model.forward).parameters
    )


def trainer_use() -> TrainerUse | None:
    """Return what the innermost `Trainer` on the stack does with a batch, or None if there is none."""
    if (module := sys.modules.get("transformers.trainer")) is None:
        return None
    frame, processes = inspect.currentframe(), 0
    while frame := frame and frame.f_back:
        name = frame.f_code.co_qualname
        if name == "DataLoaderDispatcher.__iter__":
            processes = frame.f_locals["self"].state.num_processes
        elif name in ("Trainer.train", "Trainer.evaluation_loop") and frame.f_globals is vars(module):
            trainer = frame.f_locals["self"]
            return TrainerUse(
                evaluating=name != "Trainer.train",
                parallel=trainer.args.n_gpu > 1,
                dispatched_to=processes,
                attention=attention_of(trainer.model),
                ignores_weights=_ignores_weights(trainer, module.Trainer),
            )
    return None
