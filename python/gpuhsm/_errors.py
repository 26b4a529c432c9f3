"""The exceptions, and PKCS#11's codes in words."""

from enum import IntEnum


class Error(Exception):
    """A failure of the token. `code` is PKCS#11's, or None if the module gave none."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class PinError(Error):
    """The PIN is missing, wrong or locked."""


class NotFoundError(Error, LookupError):
    """A name matches no token or key, or several."""


class SignError(Error):
    """A message was not signed. `index` is its place in the list, or 0 for a single message."""

    def __init__(self, message: str, code: int | None = None, index: int = 0) -> None:
        super().__init__(message, code)
        self.index = index


class CKR(IntEnum):
    HOST_MEMORY = 0x2
    GENERAL_ERROR = 0x5
    FUNCTION_FAILED = 0x6
    ARGUMENTS_BAD = 0x7
    DATA_LEN_RANGE = 0x21
    DEVICE_ERROR = 0x30
    DEVICE_MEMORY = 0x31
    DEVICE_REMOVED = 0x32
    KEY_HANDLE_INVALID = 0x60
    KEY_FUNCTION_NOT_PERMITTED = 0x68
    MECHANISM_INVALID = 0x70
    MECHANISM_PARAM_INVALID = 0x71
    OBJECT_HANDLE_INVALID = 0x82
    PIN_INCORRECT = 0xA0
    PIN_LOCKED = 0xA4
    SESSION_CLOSED = 0xB0
    SESSION_HANDLE_INVALID = 0xB3
    USER_ALREADY_LOGGED_IN = 0x100
    USER_NOT_LOGGED_IN = 0x101
    USER_PIN_NOT_INITIALIZED = 0x102
    BUFFER_TOO_SMALL = 0x150
    CRYPTOKI_NOT_INITIALIZED = 0x190
    CRYPTOKI_ALREADY_INITIALIZED = 0x191


_MEANINGS: dict[int, str] = {
    CKR.HOST_MEMORY: "out of memory",
    CKR.ARGUMENTS_BAD: "the request is too large for the daemon, or malformed",
    CKR.DATA_LEN_RANGE: "the message is too long",
    CKR.DEVICE_ERROR: "the store, the GPU or the daemon failed",
    CKR.DEVICE_MEMORY: "the daemon has no room",
    CKR.DEVICE_REMOVED: "the token is gone",
    CKR.KEY_HANDLE_INVALID: "the key is gone",
    CKR.KEY_FUNCTION_NOT_PERMITTED: "the key's attributes forbid signing",
    CKR.MECHANISM_INVALID: "the key's attributes forbid this algorithm",
    CKR.MECHANISM_PARAM_INVALID: "the key's attributes forbid this algorithm",
    CKR.PIN_INCORRECT: "the PIN is wrong",
    CKR.PIN_LOCKED: "the PIN is locked",
    CKR.USER_NOT_LOGGED_IN: "a new login is needed",
    CKR.USER_PIN_NOT_INITIALIZED: "the token has no user PIN",
}


def error_of(code: int, reason: str = "") -> Error:
    """The reason is the module's own, which says more than a code can."""
    name = next((f"CKR_{known.name}" for known in CKR if known == code), f"PKCS#11 code {code:#x}")
    kind = PinError if code in (CKR.PIN_INCORRECT, CKR.PIN_LOCKED, CKR.USER_PIN_NOT_INITIALIZED) else Error
    parts = (_MEANINGS.get(code), "" if code == CKR.PIN_INCORRECT else reason)
    cause = ": ".join(filter(None, parts)) or "the module failed"
    return kind(f"{cause} ({name})", int(code))
