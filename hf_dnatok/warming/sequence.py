"""A call of each kind that the readers, the trainer and the other takers of sequence compile code for."""


def use_everything() -> None:
    pass
