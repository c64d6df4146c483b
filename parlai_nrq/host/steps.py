"""What happens around each training step."""

import os
import signal
from typing import Any

from parlai.utils import logging
from parlai.utils.distributed import all_gather_list, get_rank, is_distributed

from parlai_nrq.host.seeding import derive_seed, seed_everything


class TrainingSteps:
    """Stands in for a TrainLoop's world: seeds each step, and turns Ctrl-C into a checkpoint.

    A step's seed depends on its number alone, so a resumed run draws what an unbroken one would.
    """

    def __init__(self, world: Any, loop: Any) -> None:
        self._world, self._loop = world, loop
        self._first_step = loop.parleys
        self._in_step = self._stop_asked = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def __enter__(self) -> "TrainingSteps":
        self._previous_handler = signal.signal(signal.SIGINT, self._on_interrupt)
        self._world.__enter__()
        return self

    def parley(self) -> None:
        loop = self._loop
        gradients_applied = loop.parleys % loop.update_freq == 0
        if gradients_applied and any(all_gather_list(self._stop_asked)):
            raise KeyboardInterrupt
        if loop.opt.get("seed") is not None:
            seed_everything(derive_seed(loop.opt["seed"], get_rank(), loop.parleys))
        self._in_step = True
        try:
            self._world.parley()
        except KeyboardInterrupt:  # a second Ctrl-C: the weights may be half updated
            self._first_step = loop.parleys
            raise
        finally:
            self._in_step = False

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        signal.signal(signal.SIGINT, self._previous_handler)
        loop, model_file = self._loop, self._loop.opt.get("model_file")
        try:
            if model_file and loop.parleys > self._first_step:
                if kind is KeyboardInterrupt:
                    loop.save_model(".checkpoint")
                    logging.warning(
                        f"Stopped and saved. To resume, run the same command with -mf {model_file}"
                    )
                elif kind is None and os.path.exists(f"{model_file}.checkpoint"):
                    loop.save_model(".checkpoint")  # or a longer run would go back to an old one
        finally:
            self._world.__exit__(kind, *details)

    def _on_interrupt(self, *_: Any) -> None:
        insists, self._stop_asked = self._stop_asked, True
        # Workers must all stop at the same step. One process may stop wherever the weights are at rest.
        if insists or not (self._in_step or is_distributed()):
            raise KeyboardInterrupt
