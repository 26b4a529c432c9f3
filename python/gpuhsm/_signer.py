"""Signs lists of messages with one key and one algorithm, in batches of a bounded size."""

import contextlib
import math
import threading
import time
from typing import Any

from . import _native
from ._algorithms import Mechanism
from ._errors import CKR, Error, SignError, error_of
from ._login import Login
from ._module import CKA, PRIVATE_KEY, Session

# Ctrl-C waits for the batches in progress, so each is sized to take about this long.
_BATCH_SECONDS = 0.1
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 32768
# While one thread has the GIL to prepare its batch, the others keep the GPU or the cores busy.
_THREADS = 3

# A new session or a new handle may cure these.
_LOST = (
    CKR.CRYPTOKI_NOT_INITIALIZED,
    CKR.SESSION_CLOSED,
    CKR.SESSION_HANDLE_INVALID,
    CKR.USER_NOT_LOGGED_IN,
    CKR.KEY_HANDLE_INVALID,
    CKR.OBJECT_HANDLE_INVALID,
)
# One long message can bring these on its whole batch.
_TOO_LARGE = (CKR.DATA_LEN_RANGE, CKR.DEVICE_MEMORY, CKR.HOST_MEMORY)


class KeyHandle:
    """Finds one key again by its unique id, so that it stays that key whatever its label comes to name."""

    def __init__(self, login: Login, session: Session, handle: int) -> None:
        self.login = login
        self.id = session.attribute(handle, CKA.ID)
        self._unique_id = session.attribute(handle, CKA.UNIQUE_ID)
        self._found = session, handle

    def get(self, renew: bool) -> tuple[Session, int]:
        found = self._found
        if not renew and found[0] is self.login.session:
            return found
        template = PRIVATE_KEY | {CKA.UNIQUE_ID: self._unique_id}
        with self.login.exclusive() as session:
            # The id has an index, but may have been changed.
            handles = session.find(template | {CKA.ID: self.id}) or session.find(template)
        if not handles:
            raise error_of(CKR.KEY_HANDLE_INVALID)
        found = self._found = session, handles[0]
        return found

    def confirm(self, session: Session, handle: int) -> None:
        """If other code has finalised the module and started it again, the handle may be another key's."""
        if session.attribute(handle, CKA.UNIQUE_ID) != self._unique_id:
            raise error_of(CKR.KEY_HANDLE_INVALID)


class Signer:
    def __init__(self, key: KeyHandle, mechanism: Mechanism, size: int, description: str) -> None:
        self._key, self._mechanism, self._size, self._description = key, mechanism, size, description
        self.batch_size = _SMALLEST_BATCH

    def failure(self, cause: Error, index: int | None = None) -> SignError:
        message = "the message" if index is None else f"message {index}"
        error = SignError(f"cannot sign {message} {self._description}: {cause}", cause.code, index or 0)
        error.__cause__ = cause
        return error

    def sign_batch(self, messages: list[bytes], renew: bool = False) -> tuple[list[Any], dict[int, Error]]:
        """Returns the signatures, and the causes for those places in the list that have none."""
        try:
            session, handle = self._key.get(renew)
            start = time.perf_counter()
            _native.keep_reasons()
            results, failed = _native.sign(session.handle, handle, *self._mechanism, self._size, messages)
            # The module joins the reasons of all the requests that failed.
            reason = _native.reason().partition("; ")[0] if failed else ""
            fitting = int(len(messages) * _BATCH_SECONDS / max(time.perf_counter() - start, 1e-6))
            # Failures too may be another key's. But a daemon that has gone must not be waited for twice.
            if failed < len(messages) or results[0] != CKR.DEVICE_ERROR:
                self._key.confirm(session, handle)
        except Error as error:
            if error.code in _LOST and not renew:
                return self.sign_batch(messages, renew=True)
            return [None] * len(messages), dict.fromkeys(range(len(messages)), error)

        if not failed:
            # A short list says little about the rate, unless it was slow.
            if len(messages) >= self.batch_size or fitting < len(messages):
                self.batch_size = max(_SMALLEST_BATCH, min(fitting, _LARGEST_BATCH))
            return results, {}
        codes = {index: code for index, code in enumerate(results) if isinstance(code, int)}
        distinct = set(codes.values())
        if not renew and distinct.intersection(_LOST):
            return self.sign_batch(messages, renew=True)
        errors = {code: error_of(code, reason if len(distinct) == 1 else "") for code in distinct}
        causes = {index: errors[code] for index, code in codes.items()}
        for index, code in codes.items():
            if code in _TOO_LARGE and len(messages) > 1:
                [results[index]], alone = self.sign_batch([messages[index]])
                del causes[index]
                causes.update((index, cause) for cause in alone.values())
        return results, causes

    def sign_list(self, messages: list[bytes]) -> list[bytes]:
        """Puts each signature in its message's place. Stops at a failure, and raises for the earliest."""
        self._key.login.check_open()
        lock = threading.Lock()  # guards these two
        taken = 0
        failures: dict[int, BaseException] = {}

        def stop(index: int, error: BaseException) -> None:
            nonlocal taken
            with lock:
                failures[index], taken = error, len(messages)

        def run_batch() -> bool:
            nonlocal taken
            with lock:
                if taken >= len(messages):
                    return False
                part = slice(taken, taken := taken + self.batch_size)
            messages[part], causes = self.sign_batch(messages[part])
            if causes:
                first = min(causes)
                stop(part.start + first, self.failure(causes[first], part.start + first))
            return True

        def work() -> None:
            try:
                while run_batch():
                    pass
            except BaseException as error:
                stop(-1, error)

        helpers: list[threading.Thread] = []
        try:
            # The first batch of a new signer only shows how large the others can be.
            if self.batch_size == _SMALLEST_BATCH:
                run_batch()
            batches = math.ceil((len(messages) - taken) / self.batch_size)
            with contextlib.suppress(RuntimeError):  # No thread starts at exit, or past the system's limit.
                for _ in range(min(batches, _THREADS) - 1):
                    (helper := threading.Thread(target=work, name="gpuhsm")).start()
                    helpers.append(helper)
            work()
        except BaseException as error:
            stop(-1, error)
        for helper in helpers:
            helper.join()
        if failures:
            try:
                raise failures[min(failures)]
            finally:
                failures.clear()  # Or a cycle through the traceback would keep the list.
        return messages
