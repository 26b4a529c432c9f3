"""The PIN that a token keeps, to log in again after a fork or a lost login."""

import ctypes
import mmap
import os

from . import _native
from ._errors import CKR, PinError
from ._module import CKF_USER_PIN_FINAL_TRY, Session, tokens

_REFUSED, _LOGINS = 0, 1


class Pin:
    """A PIN that has gone stale costs the token one try at most, however many children inherit it."""

    def __init__(self, value: str | bytes) -> None:
        encoded = os.fsencode(value)
        # Its repr does not show the value, so neither does a traceback that lists local variables.
        self._value = ctypes.create_string_buffer(encoded, len(encoded))
        self._lock = _native.shared_lock()
        self._shared = mmap.mmap(-1, 2)  # with forked children, and written under the lock

    def wipe(self) -> None:
        ctypes.memset(self._value, 0, len(self._value))

    def log_in(self, session: Session) -> None:
        try:
            session.log_in(self._value)
        except PinError as error:
            if error.code == CKR.PIN_INCORRECT and self._value.raw != self._value.raw.strip():
                raise PinError(f"{error}; it has a newline or a space at one end", error.code) from None
            raise

    def log_in_again(self, session: Session, slot: int) -> None:
        """One process tries. Those that waited for it then log in side by side, or not at all."""
        logins = self._shared[_LOGINS]

        def try_first() -> bool:
            if self._shared[_REFUSED]:
                raise PinError("the PIN has changed; open the token with the new one", CKR.PIN_INCORRECT)
            if self._shared[_LOGINS] != logins:
                return False
            if any(token.slot == slot and token.flags & CKF_USER_PIN_FINAL_TRY for token in tokens()):
                raise PinError("the PIN has one try left, which only gpuhsm.open may use")
            try:
                session.log_in(self._value)
            except PinError as error:
                if error.code != CKR.PIN_INCORRECT:
                    raise
                self._shared[_REFUSED] = 1
                return try_first()
            self._shared[_LOGINS] = (logins + 1) % 256
            return True

        if not _native.call_locked(self._lock, try_first):
            session.log_in(self._value)
