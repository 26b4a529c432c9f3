"""Logins and their ends: wrong and stale PINs, forks, closing, and other users of the module."""

import asyncio
import ctypes
import itertools
import os
import threading
import traceback

from support import PIN, Case, command, gpuhsm, in_child, new_token, run_python


class Logins(Case):
    def test_a_second_open_needs_the_pin_and_outlives_the_first(self):
        first = self.open()
        key = first.key("ec")
        self.assertRaisesRegex(gpuhsm.PinError, "the PIN is wrong", gpuhsm.open, "web", pin="wrong")
        self.assertRaisesRegex(gpuhsm.PinError, "newline", gpuhsm.open, "web", pin=PIN + "\n")
        self.assert_signs(key)
        second = self.open(pin=PIN.encode())
        first.close()
        self.assert_signs(second.key("ec"))
        self.assertRaisesRegex(gpuhsm.Error, "closed", key.sign, b"", "ES256")
        self.assertRaisesRegex(gpuhsm.Error, "closed", first.key, "ec")

    def test_no_traceback_shows_the_pin(self):
        for label, pin in (("web", "secret" * 2), ("absent", "secret" * 2), ("web", ["secret" * 2])):
            try:
                gpuhsm.open(label, pin=pin)
            except (gpuhsm.Error, TypeError) as error:
                inside = error.__traceback__.tb_next
                report = traceback.TracebackException(type(error), error, inside, capture_locals=True)
                self.assertNotIn("secret" * 2, "".join(report.format()))
            else:
                self.fail("the token opened")
        self.open()

    def test_a_child_signs_with_the_key_that_its_parent_found(self):
        label = new_token("old", "new")
        key = self.open(label).key("old")

        def sign_both_ways():
            self.assert_signs(key)
            self.assert_signed(key, [b"a"], [asyncio.run(key.sign_async(b"a", "ES256"))])

        sign_both_ways()
        command("rename", "--token", label, "old", "older")
        command("rename", "--token", label, "new", "old")
        self.assertEqual([wait() for wait in [in_child(sign_both_ways) for _ in range(3)]], [True] * 3)
        self.assertTrue(in_child(key.token.close)())
        sign_both_ways()

    def test_children_do_not_lock_the_token_with_a_stale_pin(self):
        label = new_token("key")
        key = self.open(label).key("key")
        # The token itself forgives the last four.
        pins = [PIN, *(f"later-{n}" for n in range(5))]
        for old, new in itertools.pairwise(pins):
            command("pin", "--token", label, GPUHSM_PIN=old, GPUHSM_NEW_PIN=new)

        def is_refused():
            self.assertRaisesRegex(gpuhsm.SignError, "PIN has changed", key.sign, b"", "ES256")

        self.assertEqual([wait() for wait in [in_child(is_refused) for _ in range(10)]], [True] * 10)
        self.assert_signs(key)
        self.assertRaises(gpuhsm.PinError, gpuhsm.open, label, pin=PIN)
        self.assert_signs(self.open(label, pins[-1]).key("key"))

    def test_a_child_leaves_the_last_try_and_a_lock_ends_no_login(self):
        label = new_token("key")
        key = self.open(label).key("key")

        def guess():
            self.assertRaises(gpuhsm.PinError, gpuhsm.open, label, pin="wrong")

        for _ in range(9):
            guess()
        refused = in_child(
            lambda: self.assertRaisesRegex(gpuhsm.Error, "one try left", key.sign, b"", "ES256")
        )
        self.assertTrue(refused())
        self.assertTrue(in_child(guess)())
        self.assertRaisesRegex(gpuhsm.PinError, "locked", gpuhsm.open, label)
        self.assert_signs(key)

    def test_other_code_may_log_out_close_and_finalise(self):
        module = ctypes.CDLL(os.environ["GPUHSM_MODULE"])
        module.C_Finalize(None)  # so that the handles start anew
        key = self.open().key("ec")
        self.assertEqual(module.C_Logout(ctypes.c_ulong(key.token._login.session.handle)), 0)
        self.assert_signs(key)
        self.assertEqual(module.C_CloseAllSessions(ctypes.c_ulong(0)), 0)
        self.assert_signs(key)
        self.assertEqual(module.C_Finalize(None), 0)
        self.assert_signs(key)

        # In a module that has started again, the same handles go to another token's key.
        self.assertEqual(module.C_Finalize(None), 0)
        other = self.open(new_token("key")).key("key")
        self.assert_signs(key)
        key.token.close()
        self.assert_signs(other)

    def test_handles_that_a_restarted_module_gives_to_others_are_left_to_them(self):
        module = ctypes.CDLL(os.environ["GPUHSM_MODULE"])
        module.C_Finalize(None)
        key = self.open().key("ec")
        module.C_Finalize(None)
        other = self.open().key("rsa")
        self.assert_signs(key)
        self.assertNotEqual(key.token._login.session.handle, other.token._login.session.handle)

        module.C_Finalize(None)
        token, theirs = self.open(), ctypes.c_ulong()
        module.C_Finalize(None)
        module.C_Initialize(None)
        module.C_OpenSession(ctypes.c_ulong(0), ctypes.c_ulong(4), None, None, ctypes.byref(theirs))
        self.assertEqual(theirs.value, token._login.session.handle)
        token.close()
        self.assertEqual(module.C_CloseSession(theirs), 0)
        module.C_Finalize(None)

    def test_closing_ends_the_calls_in_progress(self):
        key = self.open().key("ec")
        started, errors = threading.Event(), []

        def sign_for_ever():
            try:
                while True:
                    self.assert_signed(key, [b"a"], key.sign_many([b"a"] * 200, "ES256")[-1:])
                    started.set()
            except Exception as error:
                errors.append(error)
                started.set()

        thread = threading.Thread(target=sign_for_ever)
        thread.start()
        started.wait()
        key.token.close()
        thread.join()
        self.assertRegex(str(errors[0]), "the token is closed")

    def test_a_program_exits_while_it_signs(self):
        done = run_python("""
import atexit, threading
key = gpuhsm.open("web").key("ec")
threading.Thread(target=key.sign_many, args=([b""] * 10**5, "ES256"), daemon=True).start()
atexit.register(lambda: print(len(key.sign_many([b""] * 200, "ES256"))))
""")
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "200\n", ""))
