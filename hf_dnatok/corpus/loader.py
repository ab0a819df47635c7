"""The `DataLoader` that `load_shards` returns. It has its own module, since only it imports torch."""

import os
from collections.abc import Iterator
from typing import Any

import torch

from hf_dnatok.batches.draws import group_rank
from hf_dnatok.corpus.shard_order import RankBatches, StepSampler


def own_rank() -> tuple[int, int]:
    """Return this process's rank and the world size. torchrun sets the variables before there is a group."""
    if (rank := group_rank()) is not None:
        return rank, torch.distributed.get_world_size()
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


class ShardLoader(torch.utils.data.DataLoader):
    """One rank's batches. Each pass to the end is an epoch. `layout` is all that their order depends on."""

    _is_accelerate_prepared = True  # or Accelerate's `prepare` would divide it among the ranks again

    def __init__(
        self, batches: RankBatches, steps: StepSampler, layout: dict[str, int], **options: Any
    ) -> None:
        super().__init__(batches, batch_sampler=steps, **options)
        self._steps, self._layout, self._step = steps, layout, 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass."""
        self._steps.set_epoch(epoch)
        self._step = self._steps.first_step

    def __iter__(self) -> Iterator[Any]:
        self._step = self._steps.first_step
        for batch in super().__iter__():
            self._step += 1
            self._steps.first_step = 0  # A loaded state is for one pass.
            yield batch
        self.set_epoch(self._steps.epoch + 1)

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was yielded. It holds for every rank."""
        return self._layout | {"epoch": self._steps.epoch, "step": self._step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Make the next pass start where `state` was taken, without reading the batches before."""
        if changed := [key for key, value in self._layout.items() if state[key] != value]:
            raise ValueError(f"the state is of another order of rows (not the same: {', '.join(changed)})")
        self._steps.epoch = state["epoch"]
        self._steps.first_step = self._step = state["step"]
