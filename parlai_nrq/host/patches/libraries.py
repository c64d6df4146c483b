"""What today's libraries no longer accept."""

from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from parlai_nrq.host.patches.wrapping import Function, around


def drop_verbose(lr_scheduler: Any) -> None:
    """The default scheduler passes `verbose=`, which torch has removed."""

    @around(lr_scheduler.ReduceOnPlateauLRScheduler, "__init__")
    def _(
        stock: Function,
        self: Any,
        optimizer: Any,
        patience: int,
        decay: float,
        warmup_updates: int,
        warmup_rate: float,
    ) -> None:
        lr_scheduler.ParlAILRScheduler.__init__(self, warmup_updates, warmup_rate)
        self.scheduler = ReduceLROnPlateau(optimizer, "min", factor=decay, patience=patience)
