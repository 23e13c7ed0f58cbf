"""Hashes and seeds derived from plain values. Stored run ids depend on these: never change them."""

import hashlib
import json

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def digest(value: object) -> str:
    """The SHA-256 of a value's canonical JSON, in hex."""
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that depends on `parts` (strings, numbers, lists of them) and nothing else."""
    return int(digest(parts)[:8], 16)


def derive_quantile(*parts: object) -> float:
    """A uniform draw from [0, 1) that depends on `parts` and nothing else."""
    return int(digest(parts)[:13], 16) / 2.0**52
