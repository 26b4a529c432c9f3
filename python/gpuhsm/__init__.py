"""Signs with the keys of a gpuhsm token, in the forms of JSON Web Signatures.

with gpuhsm.open("web", pin=pin) as token:
    signatures = token.key("jwt").sign_many(messages, "RS256")
"""

from ._algorithms import Algorithm
from ._errors import Error, NotFoundError, PinError, SignError
from ._key import Key
from ._token import Token, open

__all__ = ["Algorithm", "Error", "Key", "NotFoundError", "PinError", "SignError", "Token", "open"]
