"""The one way in which patches change a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Function], None]:
    """Replace a function or a method. The replacement gets the stock one as its first argument."""
    found = inspect.getattr_static(owner, name)
    stock = found.__func__ if isinstance(found, classmethod) else found

    def replace(replacement: Function) -> None:
        @functools.wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(stock, *args, **kwargs)

        setattr(owner, name, classmethod(patched) if isinstance(found, classmethod) else patched)

    return replace
