"""For the cases in this folder. package.sh has made the token "web", with a key of each kind."""

import base64
import json
import os
import subprocess
import sys
import traceback
import unittest
import uuid

import gpuhsm
import jwt
from cryptography.hazmat.primitives.serialization import load_der_public_key

PIN = os.environ["GPUHSM_PIN"]


def command(*arguments, **variables):
    return subprocess.check_output(
        ["gpuhsm", *arguments], env=os.environ | variables, stdin=subprocess.DEVNULL
    )


def new_token(*keys):
    label = uuid.uuid4().hex
    command("init", "--token", label)
    for key in keys:
        command("generate", "--token", label, "--label", key, "--type", "ec")
    return label


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def signing_input(algorithm, claims):
    return b".".join(base64url(json.dumps(part).encode()) for part in ({"alg": algorithm}, claims))


def in_child(function):
    """Returns a function that waits for the child, and says whether it succeeded."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return lambda: os.waitpid(child, 0)[1] == 0


def run_python(program, **variables):
    arguments = [sys.executable, "-c", f"import gpuhsm\n{program}"]
    return subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True)


class Case(unittest.TestCase):
    def open(self, label="web", pin=PIN):
        token = gpuhsm.open(label, pin=pin)
        self.addCleanup(token.close)
        return token

    def assert_signed(self, key, messages, signatures, algorithm="ES256"):
        verifier = jwt.algorithms.get_default_algorithms()[algorithm]
        public = load_der_public_key(key.public_key)
        for message, signature in zip(messages, signatures, strict=True):
            self.assertTrue(verifier.verify(message, public, signature))

    def assert_signs(self, key):
        self.assert_signed(key, [b"message"], [key.sign(b"message", "ES256")])
