"""Gathers the requests of asyncio's tasks into batches.

No timer runs. A batch takes what has come by the end of the loop's turn, or while earlier batches ran.
"""

import asyncio
import contextlib
import functools
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ._errors import Error
from ._signer import Signer

_BATCHES_AT_ONCE = 2


@functools.cache
def _executor() -> ThreadPoolExecutor:
    """Not the loop's own, in which signatures would wait behind the application's blocking calls."""
    return ThreadPoolExecutor(thread_name_prefix="gpuhsm")


os.register_at_fork(after_in_child=_executor.cache_clear)


class Gatherer:
    """Serves one signer on one loop, and only that loop's thread touches it."""

    def __init__(self, signer: Signer, loop: asyncio.AbstractEventLoop) -> None:
        self._signer, self._loop = signer, loop
        self._waiting: list[tuple[bytes, asyncio.Future[bytes]]] = []
        self._running = 0

    def submit(self, message: bytes) -> asyncio.Future[bytes]:
        if not self._waiting:
            self._loop.call_soon(self._start)
        future = self._loop.create_future()
        self._waiting.append((message, future))
        return future

    def _start(self) -> None:
        while self._waiting and self._running < _BATCHES_AT_ONCE:
            size = self._signer.batch_size
            requests = [request for request in self._waiting[:size] if not request[1].done()]
            del self._waiting[:size]
            if not requests:
                continue
            try:
                batch = _executor().submit(self._signer.sign_batch, [message for message, _ in requests])
            except RuntimeError as error:  # The interpreter is exiting, or can start no thread.
                batch = Future()
                batch.set_exception(error)
            self._running += 1
            batch.add_done_callback(functools.partial(self._hand_over, [future for _, future in requests]))

    def _hand_over(self, *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed, so nobody waits.
            self._loop.call_soon_threadsafe(self._finish, *arguments)

    def _finish(
        self, futures: list[asyncio.Future[bytes]], batch: Future[tuple[list[Any], dict[int, Error]]]
    ) -> None:
        self._running -= 1
        self._start()
        error = batch.exception()
        results, causes = ([], {}) if error else batch.result()
        for index, future in enumerate(futures):
            if future.done():
                continue
            if error or index in causes:
                future.set_exception(error or self._signer.failure(causes[index]))
            else:
                future.set_result(results[index])
