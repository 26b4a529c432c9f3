"""Opening a token, and finding its keys."""

import os
import weakref
from typing import NoReturn

from . import _uri
from ._errors import CKR, NotFoundError, PinError, error_of
from ._key import Key
from ._login import Login
from ._module import CKA, CKF_USER_PIN_LOCKED, PRIVATE_KEY, TokenInfo, tokens
from ._pin import Pin


class Token:
    """A token that is logged in. It comes from gpuhsm.open, and any thread or forked child may use it."""

    def __init__(self, info: TokenInfo, pin: Pin) -> None:
        self.label = _label_of(info)
        self._names = info.names
        # Trying a locked PIN would end a login that this process already has.
        if info.flags & CKF_USER_PIN_LOCKED:
            raise error_of(CKR.PIN_LOCKED)
        self._login = Login(info, pin)
        # At exit other threads may still be signing, and the session ends with the process.
        weakref.finalize(self, self._login.close).atexit = False

    def key(self, name: str | None = None, *, id: bytes | None = None) -> Key:
        """Finds the one private key that has this label or URI, and this id. Raises NotFoundError."""
        wanted = {} if name is None else _uri.parse(name, "object")
        if wanted.get("type", b"private") != b"private":
            raise ValueError("only a private key can sign, so the URI's type must be private or left out")
        if id is not None:
            if not isinstance(id, bytes):
                raise TypeError(f"an id must be bytes, as from bytes.fromhex, not {type(id).__name__}")
            if wanted.setdefault("id", id) != id:
                raise ValueError("the URI has another id")
        if not _uri.matches_token(wanted, self._names):
            raise NotFoundError(f"{name!r} names another token than {self.label!r}")

        kinds = {"object": CKA.LABEL, "id": CKA.ID}
        template = PRIVATE_KEY | {kind: wanted[part] for part, kind in kinds.items() if part in wanted}
        with self._login.exclusive() as session:
            found = session.find(template)
            if len(found) == 1:
                return Key(self, session, found[0])
        problem = "several private keys" if found else "no private key"
        named = "" if name is None else f" named {name!r}"
        with_id = "" if id is None else f" with the id {id.hex()}"
        advice = "; choose one by its label, id or URI" if found else ""
        raise NotFoundError(f"token {self.label!r} has {problem}{named}{with_id}{advice}")

    def close(self) -> None:
        """Forgets the PIN and ends the session. A call in progress gives its right result or raises Error."""
        self._login.close()

    def __enter__(self) -> "Token":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gpuhsm.Token {self.label!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a token or key cannot be pickled; inherit it by fork, or open it in each process")


def _label_of(info: TokenInfo) -> str:
    return info.names["token"].decode(errors="surrogateescape")


def open(token: str | None = None, *, pin: str | bytes | None = None) -> Token:
    """Logs in to the token with this label or URI, or to the only one. The default PIN is GPUHSM_PIN."""
    try:
        if pin is None and (pin := os.environ.get("GPUHSM_PIN")) is None:
            raise PinError("no PIN was given; pass pin= or set GPUHSM_PIN")
        if not isinstance(pin, str | bytes):
            raise TypeError(f"the PIN must be str or bytes, not {type(pin).__name__}")
        if not pin:
            raise PinError("the PIN is empty")
        secret = Pin(pin)
    finally:
        del pin  # Error reporters list the variables of each frame.

    wanted = {} if token is None else _uri.parse(token, "token")
    present = tokens()
    found = [info for info in present if _uri.matches_token(wanted, info.names)]
    if len(found) == 1:
        return Token(found[0], secret)
    problem = "there are several tokens" if found else "there is no token"
    named = "" if token is None else f" named {token!r}"
    labels = ", ".join(repr(_label_of(info)) for info in present)
    advice = f"choose among {labels} by label or URI" if present else "check GPUHSM_STORE or GPUHSM_SOCKET"
    raise NotFoundError(f"{problem}{named}; {advice}")
