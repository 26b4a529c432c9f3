"""Loads the PKCS#11 module, and makes the few calls that lead up to a batch.

Other code in the process may use the module too, so nothing here logs out or finalises.
"""

import contextlib
import ctypes
import functools
import os
import shutil
import struct
import weakref
from ctypes import byref, c_ulong, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from . import _native
from ._errors import CKR, Error, error_of

CKF_OS_LOCKING_OK = 0x2
CKF_SERIAL_SESSION, CKF_ASYNC_SESSION = 0x4, 0x8
CKF_TOKEN_INITIALIZED = 0x400
CKF_USER_PIN_FINAL_TRY = 0x20000
CKF_USER_PIN_LOCKED = 0x40000
CKS_RO_USER_FUNCTIONS = 1
CKU_USER, CKU_CONTEXT_SPECIFIC = 1, 2
CKO_PRIVATE_KEY = 3
CKK_RSA, CKK_EC = 0, 3
CKM_ECDSA = 0x1041

# The second flag changes none of our calls. Hardly any other code sets it, so it marks a session as ours.
_SESSION_FLAGS = CKF_SERIAL_SESSION | CKF_ASYNC_SESSION

# What a URI calls the texts of CK_TOKEN_INFO.
TOKEN_NAMES = ("token", "manufacturer", "model", "serial")


class CKA(IntEnum):
    CLASS = 0x0
    LABEL = 0x3
    UNIQUE_ID = 0x4
    VALUE = 0x11
    KEY_TYPE = 0x100
    ID = 0x102
    MODULUS = 0x120
    PUBLIC_EXPONENT = 0x122
    PUBLIC_KEY_INFO = 0x129
    EC_PARAMS = 0x180
    ALWAYS_AUTHENTICATE = 0x202


Template = dict[CKA, bytes]
Buffer = ctypes.Array[ctypes.c_char]


def ulongs(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}L", *numbers)


PRIVATE_KEY: Template = {CKA.CLASS: ulongs(CKO_PRIVATE_KEY)}


@functools.cache
def _library() -> ctypes.CDLL:
    if named := os.environ.get("GPUHSM_MODULE"):
        places = [os.path.abspath(named) if os.path.isfile(named) else named]
    else:
        places = ["libgpuhsm.so"]
        if command := shutil.which("gpuhsm"):
            prefix = Path(command).resolve().parent.parent
            places += [str(path) for path in prefix.glob("lib*/libgpuhsm.so")]
    for place in places:
        try:
            library = ctypes.CDLL(place)
        except OSError as error:
            problem = str(error)
            continue
        entry = getattr(library, "C_GetInterface", None)
        if entry and _native.bind(ctypes.cast(entry, c_void_p).value or 0):
            return library
        problem = f"{place} is some other library"
    raise Error(
        f"cannot load the module: {problem}. Install gpuhsm, or set GPUHSM_MODULE to its libgpuhsm.so"
    )


def call(name: str, *arguments: object, allow: int = 0) -> int:
    """Passes each int as a CK_ULONG. Raises Error for any code but CKR_OK and the one allowed."""
    function = getattr(_library(), name)
    function.restype = c_ulong
    _native.keep_reasons()
    code: int = function(*(c_ulong(value) if isinstance(value, int) else value for value in arguments))
    if code not in (0, allow):
        raise error_of(code, _native.reason())
    return code


class TokenInfo(NamedTuple):
    slot: int
    names: dict[str, bytes]  # by TOKEN_NAMES
    flags: int


def tokens() -> list[TokenInfo]:
    call("C_Initialize", ulongs(0, 0, 0, 0, CKF_OS_LOCKING_OK, 0), allow=CKR.CRYPTOKI_ALREADY_INITIALIZED)
    count, slots = c_ulong(), (c_ulong * 0)()
    while call("C_GetSlotList", 0, slots, byref(count), allow=CKR.BUFFER_TOO_SMALL):
        slots = (c_ulong * count.value)()
    found = []
    for slot in slots[: count.value]:
        info = ctypes.create_string_buffer(256)  # more than a CK_TOKEN_INFO
        call("C_GetTokenInfo", slot, info)
        *texts, flags = struct.unpack_from("32s32s16s16sL", info)
        names = zip(TOKEN_NAMES, texts, strict=True)
        if flags & CKF_TOKEN_INITIALIZED:
            found.append(TokenInfo(slot, {name: text.rstrip(b" \0") for name, text in names}, flags))
    return found


class _Attribute(ctypes.Structure):
    _fields_ = (("type", c_ulong), ("value", ctypes.c_char_p), ("size", c_ulong))


def _attributes(template: Template) -> tuple[object, int]:
    rows = [_Attribute(kind, value, len(value)) for kind, value in template.items()]
    return (_Attribute * len(rows))(*rows), len(rows)


# Which session was last given each handle.
_sessions: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()


class Session:
    """Threads may share one for attribute() and for batches, but not for the rest."""

    def __init__(self, slot: int) -> None:
        handle = c_ulong()
        call("C_OpenSession", slot, _SESSION_FLAGS, None, None, byref(handle))
        self.handle, self._slot, self._process = handle.value, slot, os.getpid()
        _sessions[self.handle] = self

    def _state(self) -> int | None:
        """None if the session is gone. After a fork or a C_Finalize its handle may be another's."""
        if _sessions.get(self.handle) is not self or os.getpid() != self._process:
            return None
        info = (c_ulong * 4)()
        try:
            call("C_GetSessionInfo", self.handle, info)
        except Error as error:
            if error.code == CKR.DEVICE_ERROR:
                raise
            return None
        slot, state, flags, _ = info
        return state if (slot, flags) == (self._slot, _SESSION_FLAGS) else None

    def is_logged_in(self) -> bool:
        return self._state() == CKS_RO_USER_FUNCTIONS

    def close(self) -> None:
        with contextlib.suppress(Error):
            if self._state() is not None:
                call("C_CloseSession", self.handle)

    def log_in(self, pin: Buffer) -> None:
        if not call("C_Login", self.handle, CKU_USER, pin, len(pin), allow=CKR.USER_ALREADY_LOGGED_IN):
            return
        # A process has one login for each token, and C_Login has not looked at this PIN. The token does look
        # before each use of a key that asks for it, so begin to use such a key, which is of no value.
        template = PRIVATE_KEY | {
            CKA.KEY_TYPE: ulongs(CKK_EC),
            CKA.EC_PARAMS: bytes.fromhex("06082a8648ce3d030107"),
            CKA.VALUE: b"\2",
            CKA.ALWAYS_AUTHENTICATE: b"\1",
        }
        key = c_ulong()
        call("C_CreateObject", self.handle, *_attributes(template), byref(key))
        call("C_SignInit", self.handle, ulongs(CKM_ECDSA, 0, 0), key)
        call("C_Login", self.handle, CKU_CONTEXT_SPECIFIC, pin, len(pin))
        call("C_SignInit", self.handle, None, 0)
        call("C_DestroyObject", self.handle, key)

    def find(self, template: Template) -> list[int]:
        """Returns two matches at most."""
        found, count = (c_ulong * 2)(), c_ulong()
        try:
            call("C_FindObjectsInit", self.handle, *_attributes(template))
            call("C_FindObjects", self.handle, found, len(found), byref(count))
        finally:
            with contextlib.suppress(Error):
                call("C_FindObjectsFinal", self.handle)
        return found[: count.value]

    def attribute(self, handle: int, kind: CKA, room: int = 2048) -> bytes:
        value = ctypes.create_string_buffer(room)
        wanted = _Attribute(kind, ctypes.addressof(value), room)
        if call("C_GetAttributeValue", self.handle, handle, byref(wanted), 1, allow=CKR.BUFFER_TOO_SMALL):
            return self.attribute(handle, kind, 16 * room)
        return value.raw[: wanted.size]
