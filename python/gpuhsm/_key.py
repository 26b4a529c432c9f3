"""A private key, and the three ways to sign with it."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import _algorithms, _native
from ._algorithms import Algorithm
from ._gather import Gatherer
from ._module import CKA, CKK_RSA, Session, ulongs
from ._signer import KeyHandle, Signer

if TYPE_CHECKING:
    from ._token import Token

Message = bytes | bytearray | memoryview


class Key:
    """A private key, from Token.key. It stays the same key when labels change.

    `public_key` is SubjectPublicKeyInfo in DER. `kid` is the key's thumbprint, as in `gpuhsm export --jwk`.
    """

    label = ""

    def __init__(self, token: "Token", session: Session, handle: int) -> None:
        self.token = token
        self.label = session.attribute(handle, CKA.LABEL).decode(errors="surrogateescape")
        self.public_key = session.attribute(handle, CKA.PUBLIC_KEY_INFO)
        if session.attribute(handle, CKA.KEY_TYPE) == ulongs(CKK_RSA):
            numbers = (session.attribute(handle, part) for part in (CKA.MODULUS, CKA.PUBLIC_EXPONENT))
            kind = _algorithms.rsa_kind(*numbers)
        else:
            kind = _algorithms.curve_kind(self.public_key)
        if session.attribute(handle, CKA.ALWAYS_AUTHENTICATE) != b"\0":
            raise ValueError(f"key {self.label!r} needs the PIN for each signature, which no batch can give")
        key = KeyHandle(token._login, session, handle)
        self.id = key.id
        self.kid = _algorithms.thumbprint(kind)
        self._kind = kind.name
        self._signers = {
            name: Signer(key, mechanism, kind.signature_size, f"by {name} with key {self.label!r}")
            for name, mechanism in kind.mechanisms.items()
        }
        self._gatherers: dict[tuple[asyncio.AbstractEventLoop, str], Gatherer] = {}

    def sign(self, message: Message, algorithm: Algorithm) -> bytes:
        """Returns the signature in JWS's form, before base64url. Raises SignError."""
        signer = self._signer(algorithm)
        results, causes = signer.sign_batch(_native.snapshot([message]))
        if causes:
            raise signer.failure(causes[0])
        signature: bytes = results[0]
        return signature

    def sign_many(self, messages: Iterable[Message], algorithm: Algorithm) -> list[bytes]:
        """Returns a signature for each message, in order. Raises SignError for the first that fails."""
        if isinstance(messages, str | Message):
            raise TypeError("sign_many takes a list of messages; use sign for one")
        return self._signer(algorithm).sign_list(_native.snapshot(messages))

    async def sign_async(self, message: Message, algorithm: Algorithm) -> bytes:
        """As sign, but in one batch with the other requests that are waiting. It fails alone."""
        if type(message) is not bytes:
            [message] = _native.snapshot([message])
        loop = asyncio.get_running_loop()
        gatherer = self._gatherers.get((loop, algorithm))
        if gatherer is None:
            for place in list(self._gatherers):
                if place[0].is_closed():
                    self._gatherers.pop(place, None)
            gatherer = self._gatherers[loop, algorithm] = Gatherer(self._signer(algorithm), loop)
        return await gatherer.submit(message)

    def _signer(self, algorithm: str) -> Signer:
        if algorithm not in self._signers:
            fitting = ", ".join(self._signers)
            raise ValueError(f"key {self.label!r} is {self._kind}, and signs by {fitting}, not {algorithm!r}")
        return self._signers[algorithm]

    def __repr__(self) -> str:
        return f"<gpuhsm.Key {self.label!r}>"
