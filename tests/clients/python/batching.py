"""How requests become batches, and how they fail. GPUHSM_MODULE is stub_module.c."""

import asyncio
import ctypes
import os
import signal
import struct
import tracemalloc

from support import Case, gpuhsm


def batch_size(signature):
    return struct.unpack_from("L", signature)[0]


def echo(signature):
    return signature[struct.calcsize("L") :].rstrip(b"\0")


class Batching(Case):
    def setUp(self):
        self.key = self.open().key("ec")

    def gather(self, messages):
        async def all_of_them():
            calls = (self.key.sign_async(message, "ES256") for message in messages)
            return await asyncio.gather(*calls, return_exceptions=True)

        return asyncio.run(all_of_them())

    def test_a_long_list_keeps_its_order_in_bounded_batches_and_memory(self):
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        messages = [b"%d" % n for n in range(50_000)]
        signatures = self.key.sign_many(messages, "ES256")
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        self.assertLess(peak, 2 * kept)
        self.assertTrue(list(map(echo, signatures)) == messages)
        self.assertLessEqual(max(map(batch_size, signatures)), 32768)

    def test_the_first_failure_is_named(self):
        for word, cause in ((b"fail", "DEVICE_ERROR"), (b"short", "GENERAL_ERROR"), (b"refuse", "too long")):
            messages = [b""] * 80_000
            messages[900] = messages[901] = messages[70_000] = word
            with self.assertRaisesRegex(
                gpuhsm.SignError, f"message 900 by ES256 .*'ec': .*{cause}"
            ) as raised:
                self.key.sign_many(messages[:1000] if word == b"refuse" else messages, "ES256")
            self.assertEqual(raised.exception.index, 900)

    def test_ctrl_c_ends_a_list(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        seen = ctypes.c_ulong.in_dll(ctypes.CDLL(os.environ["GPUHSM_MODULE"]), "requests_seen")
        seen.value = 0
        with self.assertRaises(KeyboardInterrupt):
            self.key.sign_many([b"interrupt", *[b""] * 100_000], "ES256")
        self.assertLess(seen.value, 100_000)
        self.assertEqual(echo(self.key.sign(b"next", "ES256")), b"next")

    def test_concurrent_requests_share_a_batch(self):
        messages = [b"%d" % n for n in range(50)]
        signatures = self.gather(messages)
        self.assertEqual([(batch_size(s), echo(s)) for s in signatures], [(50, m) for m in messages])
        many = [b"%d" % n for n in range(1000)]
        self.assertEqual(list(map(echo, self.gather(many))), many)

    def test_a_bad_request_fails_alone(self):
        for bad, kind in ((b"fail", gpuhsm.SignError), (b"refuse", gpuhsm.SignError), ("text", TypeError)):
            before, error, after = self.gather([b"before", bad, bytearray(b"after")])
            self.assertEqual((echo(before), type(error), echo(after)), (b"before", kind, b"after"))

    def test_a_cancelled_request_leaves_the_others(self):
        async def cancel_one(turns):
            tasks = [asyncio.create_task(self.key.sign_async(message, "ES256")) for message in (b"a", b"b")]
            for _ in range(turns):
                await asyncio.sleep(0)
            self.assertTrue(tasks[0].cancel())
            return await tasks[1]

        # Before the batch has left, and after.
        for turns in (1, 2):
            signature = asyncio.run(cancel_one(turns))
            self.assertEqual((batch_size(signature), echo(signature)), (turns, b"b"))
