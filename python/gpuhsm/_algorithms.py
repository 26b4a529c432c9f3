"""JWS's algorithms (RFC 7518, 8037 and 8812), and the keys that each one takes."""

import base64
import hashlib
import json
from typing import Literal, NamedTuple

from ._module import ulongs

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "ES256K", "EdDSA"
]


class Mechanism(NamedTuple):
    type: int
    parameter: bytes = b""


class KeyKind(NamedTuple):
    name: str
    signature_size: int
    mechanisms: dict[str, Mechanism]
    jwk: dict[str, str]  # its required members


# CKM_SHAn_RSA_PKCS, and CKM_SHAn_RSA_PKCS_PSS with CKM_SHAn, CKG_MGF1_SHAn and a salt as long as the hash.
_RSA = {
    "RS256": Mechanism(0x40),
    "RS384": Mechanism(0x41),
    "RS512": Mechanism(0x42),
    "PS256": Mechanism(0x43, ulongs(0x250, 2, 32)),
    "PS384": Mechanism(0x44, ulongs(0x260, 3, 48)),
    "PS512": Mechanism(0x45, ulongs(0x270, 4, 64)),
}
_LEAST_RSA_BITS = 2048

# By how SubjectPublicKeyInfo goes up to the point, since CKA_EC_PARAMS has several spellings. The mechanisms
# are CKM_ECDSA_SHAn and CKM_EDDSA, whose signatures already have JWS's form.
_CURVES = {
    "3059301306072a8648ce3d020106082a8648ce3d03010703420004": ("P-256", "ES256", 0x1044),
    "3076301006072a8648ce3d020106052b8104002203620004": ("P-384", "ES384", 0x1045),
    "30819b301006072a8648ce3d020106052b810400230381860004": ("P-521", "ES512", 0x1046),
    "3056301006072a8648ce3d020106052b8104000a03420004": ("secp256k1", "ES256K", 0x1044),
    "302a300506032b6570032100": ("Ed25519", "EdDSA", 0x1057),
    "3043300506032b6571033a00": ("Ed448", "EdDSA", 0x1057),
}


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def rsa_kind(modulus: bytes, exponent: bytes) -> KeyKind:
    bits = int.from_bytes(modulus, "big").bit_length()
    if bits < _LEAST_RSA_BITS:
        raise ValueError(f"JWS needs an RSA key of at least {_LEAST_RSA_BITS} bits, not {bits}")
    jwk = {"kty": "RSA", "n": _base64url(modulus), "e": _base64url(exponent)}
    return KeyKind(f"RSA-{bits}", len(modulus), _RSA, jwk)


def curve_kind(public_key: bytes) -> KeyKind:
    for start, (curve, algorithm, mechanism) in _CURVES.items():
        if not public_key.hex().startswith(start):
            continue
        point, mechanisms = public_key[len(start) // 2 :], {algorithm: Mechanism(mechanism)}
        if algorithm == "EdDSA":
            jwk = {"kty": "OKP", "crv": curve, "x": _base64url(point)}
            return KeyKind(curve, 2 * len(point), mechanisms, jwk)
        half = len(point) // 2
        jwk = {"kty": "EC", "crv": curve, "x": _base64url(point[:half]), "y": _base64url(point[half:])}
        return KeyKind(curve, len(point), mechanisms, jwk)
    curves = ", ".join(curve for curve, _, _ in _CURVES.values())
    raise ValueError(f"JWS has no algorithm for this key, which is none of RSA, {curves}")


def thumbprint(kind: KeyKind) -> str:
    """RFC 7638."""
    text = json.dumps(kind.jwk, sort_keys=True, separators=(",", ":"))
    return _base64url(hashlib.sha256(text.encode()).digest())
