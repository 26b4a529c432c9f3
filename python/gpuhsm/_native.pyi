from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_T = TypeVar("_T")

def bind(get_interface: int, /) -> bool:
    """Takes the address of C_GetInterface, and says whether that offers gpuhsm's interface."""

def keep_reasons() -> None:
    """Makes the module explain this thread's next failure to reason()."""

def reason() -> str: ...
def snapshot(messages: Iterable[object], /) -> list[bytes]:
    """Copies each buffer that could change, as it comes. Raises TypeError for what is no buffer."""

def sign(
    session: int, key: int, mechanism: int, parameter: bytes, size: int, messages: list[bytes], /
) -> tuple[list[Any], int]:
    """Runs one batch without the GIL, so no other thread may have the list.

    Returns a signature or a PKCS#11 code for each message, and the number of codes.
    """

def shared_lock() -> object:
    """A lock that forked children share."""

def call_locked(lock: object, function: Callable[[], _T], /) -> _T:
    """After half a minute it calls the function without the lock, whose holder may have been stopped."""
