"""Names of tokens and keys: a label, or a PKCS#11 URI (RFC 7512)."""

from urllib.parse import unquote_to_bytes

from ._module import TOKEN_NAMES


def parse(name: str, label_as: str) -> dict[str, bytes]:
    """Returns the attributes of a URI's path. Anything else is a label, which comes back under label_as."""
    if not isinstance(name, str):
        raise TypeError(f"a label or URI must be str, not {type(name).__name__}")
    if not name.lower().startswith("pkcs11:"):
        return {label_as: name.encode(errors="surrogateescape")}
    # Checked first, since other messages quote the name.
    if "pin-value=" in name.lower() or "pin-source=" in name.lower():
        raise ValueError("a URI must not hold pin-value or pin-source; pass pin= to gpuhsm.open")
    found: dict[str, bytes] = {}
    for part in filter(None, name[len("pkcs11:") :].partition("?")[0].split(";")):
        attribute, equals, value = part.partition("=")
        if not equals or attribute in found or attribute not in (*TOKEN_NAMES, "object", "id", "type"):
            raise ValueError(f"the URI's {attribute!r} is unknown, has no value or is given twice")
        found[attribute] = unquote_to_bytes(value)
    return found


def matches_token(wanted: dict[str, bytes], names: dict[str, bytes]) -> bool:
    return all(wanted.get(attribute, value) == value for attribute, value in names.items())
