"""Signatures, checked by PyJWT, and the names of tokens and keys."""

import array
import asyncio
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import jwt
from support import Case, base64url, command, gpuhsm, new_token, signing_input

ALGORITHMS = {
    "rsa": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "ec": ("ES256",),
    "ec:P-384": ("ES384",),
    "ec:P-521": ("ES512",),
    "ec:secp256k1": ("ES256K",),
    "ed25519": ("EdDSA",),
    "ed448": ("EdDSA",),
}


class Signing(Case):
    def test_pyjwt_accepts_each_algorithm_under_the_exported_key(self):
        token = self.open()
        published = json.loads(command("export", "--token", "web", "--jwk", *ALGORITHMS))["keys"]
        for label, algorithms in ALGORITHMS.items():
            key = token.key(label)
            [jwk] = [jwk for jwk in published if jwk["kid"] == key.kid]
            for algorithm in algorithms:
                with self.subTest(label=label, algorithm=algorithm):
                    messages = [signing_input(algorithm, {"n": n}) for n in range(3)]
                    signatures = [*key.sign_many(messages[:2], algorithm), key.sign(messages[2], algorithm)]
                    public = jwt.PyJWK(jwk, algorithm).key
                    for n in range(3):
                        text = messages[n] + b"." + base64url(signatures[n])
                        self.assertEqual(jwt.decode(text, public, [algorithm]), {"n": n})

    def test_the_algorithm_must_fit_the_key(self):
        token = self.open()
        for label, algorithm in (
            ("ec:P-384", "ES256"),
            ("ec:secp256k1", "ES256"),
            ("ec", "RS256"),
            ("rsa", "none"),
            ("ed25519", "ES256"),
        ):
            with self.assertRaisesRegex(ValueError, f"signs by {ALGORITHMS[label][0]}.* not '{algorithm}'"):
                token.key(label).sign_many([], algorithm)
        self.assertRaisesRegex(ValueError, "at least 2048 bits", token.key, "weak")
        self.assertRaisesRegex(ValueError, "no algorithm", token.key, "x25519")

    def test_messages_are_any_buffers_as_they_were_when_read(self):
        def reusing_a_buffer():
            buffer = bytearray(1)
            for buffer[0] in b"abc":
                yield buffer

        key = self.open().key("ed25519")
        self.assert_signed(key, [b"a", b"b", b"c"], key.sign_many(reusing_a_buffer(), "EdDSA"), "EdDSA")
        messages = [b"", memoryview(b"abcd")[::2], array.array("B", b"xy")]
        self.assert_signed(key, [b"", b"ac", b"xy"], key.sign_many(messages, "EdDSA"), "EdDSA")
        self.assertEqual(messages[0], b"")
        self.assertEqual(key.sign_many([], "EdDSA"), [])

    def test_what_is_no_message_is_refused(self):
        key = self.open().key("ec")
        self.assertRaisesRegex(TypeError, "message 1 .*str.*encode", key.sign_many, [b"", "text"], "ES256")
        for message in ("text", 3, [1, 2], None):
            self.assertRaises(TypeError, key.sign, message, "ES256")
        for messages in (b"", "", b"one", None):
            self.assertRaises(TypeError, key.sign_many, messages, "ES256")
        self.assertRaises(ZeroDivisionError, key.sign_many, (bytes(1 // n) for n in (1, 0)), "ES256")
        self.assertRaisesRegex(TypeError, "cannot be pickled", pickle.dumps, key)

    def test_threads_and_loops_share_a_key(self):
        key = self.open().key("ec")

        async def gather(messages):
            return await asyncio.gather(*(key.sign_async(message, "ES256") for message in messages))

        def work(number):
            messages = [b"%d %d" % (number, n) for n in range(80)]
            signatures = asyncio.run(gather(messages)) if number % 2 else key.sign_many(messages, "ES256")
            self.assert_signed(key.token.key("ec"), messages, signatures)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))

    def test_a_key_is_found_by_label_id_or_uri(self):
        label = new_token("clé; 鍵")
        token = self.open(f"pkcs11:token={label}")
        key = token.key("clé; 鍵")
        [listed] = json.loads(command("list", "--json", "--token", label, "--type", "private"))["tokens"]
        uri = listed["objects"][0]["uri"]
        for found in (token.key(), token.key(id=key.id), token.key(uri), self.open(uri).key(uri)):
            self.assertEqual((found.kid, found.label), (key.kid, "clé; 鍵"))

        web = self.open()
        self.assertRaisesRegex(gpuhsm.NotFoundError, "another token", web.key, uri)
        self.assertRaisesRegex(gpuhsm.NotFoundError, "several private keys", web.key)
        self.assertRaisesRegex(gpuhsm.NotFoundError, "no private key named ''", web.key, "")
        self.assertRaisesRegex(gpuhsm.NotFoundError, "no private key", web.key, "ec", id=key.id)
        self.assertRaisesRegex(gpuhsm.NotFoundError, "no token named 'wab'.*'web'", gpuhsm.open, "wab")
        self.assertRaisesRegex(gpuhsm.NotFoundError, "several tokens", gpuhsm.open)
        for path in ("objet=ec", "object=ec;object=rsa", "object=ec;type=cert", "object=ec?pin-value=1234"):
            with self.assertRaises(ValueError) as raised:
                web.key(f"pkcs11:{path}")
            self.assertNotIn("1234", str(raised.exception))

    def test_a_deleted_key_fails_even_if_another_takes_its_label(self):
        label = new_token("key")
        key = self.open(label).key("key")
        command("delete", "--token", label, "--yes", "key")
        command("generate", "--token", label, "--label", "key", "--type", "ec", "--id", key.id.hex())
        with self.assertRaisesRegex(gpuhsm.SignError, "message 0 by ES256 with key 'key': the key is gone"):
            key.sign_many([b"a", b"b"], "ES256")
        self.assert_signs(key.token.key("key"))
