"""A logged-in session that comes back by itself, in a forked child or after it was lost."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import CKR, Error, error_of
from ._module import Session, TokenInfo, tokens
from ._pin import Pin

_logins: "weakref.WeakSet[Login]" = weakref.WeakSet()


class Login:
    def __init__(self, token: TokenInfo, pin: Pin) -> None:
        self._serial, self._pin = token.names["serial"], pin
        self._lock = threading.RLock()  # guards these three; a signal handler may close
        self._users = 0
        self.closed = False
        self.session: Session | None = Session(token.slot)
        _logins.add(self)
        try:
            pin.log_in(self.session)
        except BaseException:
            self.close()
            raise

    def check_open(self) -> None:
        if self.closed:
            raise Error("the token is closed")

    @contextmanager
    def exclusive(self) -> Iterator[Session]:
        """Gives the session, logged in, to one thread at a time."""
        with self._lock:
            self._users += 1
            try:
                self.check_open()
                yield self.session if self.session and self.session.is_logged_in() else self._renew()
            finally:
                self._users -= 1
                if self.closed:
                    self.close()

    def _renew(self) -> Session:
        self._drop_session()
        slot = next((token.slot for token in tokens() if token.names["serial"] == self._serial), None)
        if slot is None:
            raise error_of(CKR.DEVICE_REMOVED)
        session = Session(slot)
        try:
            self._pin.log_in_again(session, slot)
        except BaseException:
            session.close()
            raise
        self.session = session
        return session

    def _drop_session(self) -> None:
        session, self.session = self.session, None
        if session:
            session.close()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            # A signal handler must not wipe the PIN under the login that it has interrupted.
            if not self._users:
                self._drop_session()
                self._pin.wipe()

    def forget_parent(self) -> None:
        self._lock, self._users, self.session = threading.RLock(), 0, None


def _after_fork() -> None:
    for login in _logins:
        login.forget_parent()


os.register_at_fork(after_in_child=_after_fork)
