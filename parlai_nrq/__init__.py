"""Stop chatbots from asking what they were already told."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parlai_nrq.redundancy.guard import Guard

__all__ = ["Guard"]


def __getattr__(name: str) -> Any:
    # Guard pulls in torch, which importing the package must not cost.
    if name == "Guard":
        from parlai_nrq.startup import collection_paused

        with collection_paused():
            from parlai_nrq.redundancy.guard import Guard

        return Guard
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
