"""Removing passwords, tokens and the user's directories from messages and written files."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

# `Path` turns a URL's two slashes into one.
_SCHEME = r"(?:[a-z][a-z0-9+.-]*://|(?:https?|rtsps?|rtmps?|ftps?):/)"
_URL = re.compile(rf"""\b({_SCHEME})(\S*[^\s:;,.'")\]])""", re.IGNORECASE)
_SECRET_NAME = r"(?:pass(?:w(?:or)?d)?|pwd|pas|token|secret|key|sig(?:nature)?|auth|credentials?)"
_SECRET_IN_PATH = re.compile(rf"({_SECRET_NAME})=[^/&;]*", re.IGNORECASE)
_PASSWORD_PARAMETER = re.compile(r"(?:[^=]*(?:passw(?:or)?d|pwd)|(?:[^=]*[-_.])?pass?)=", re.IGNORECASE)
_QUERY_DIGEST_PREFIX = "query-"


def is_url(text: str) -> bool:
    """Return whether `text` starts with a URL scheme."""
    return re.match(_SCHEME, text, re.IGNORECASE) is not None


def _strip_url(scheme: str, remainder: str) -> str:
    host = re.split("[/?#]", remainder)[0]
    # A password that is not percent-encoded may contain any character, so that the host appears invalid.
    if "@" in remainder and ("@" in host or re.search(r":(?!\d+$)", host.rpartition("]")[2])):
        query_start = remainder.find("?", remainder.index("@"))
        remainder = remainder[remainder.rindex("@", 0, query_start if query_start >= 0 else None) + 1 :]
    address, _, query = remainder.partition("#")[0].partition("?")
    address = scheme + _SECRET_IN_PATH.sub(r"\1=", address)
    if re.fullmatch(f"{_QUERY_DIGEST_PREFIX}[0-9a-f]{{12}}", query):
        return f"{address}?{query}"
    # Any parameter may be a secret or may select the resource, so a digest keeps two URLs distinct.
    # Passwords are excluded, since a digest would allow a brute-force search.
    digested_query = "&".join(
        parameter for parameter in query.split("&") if not _PASSWORD_PARAMETER.match(parameter)
    )
    if not digested_query:
        return address
    return f"{address}?{_QUERY_DIGEST_PREFIX}{hashlib.sha256(os.fsencode(digested_query)).hexdigest()[:12]}"


def strip_credentials(value: Any) -> Any:
    """Return `value` without the user, password and query of any URL, recursing into lists and mappings.

    A model's stripped URL still identifies the cached file that its full URL downloaded.
    """
    if isinstance(value, Mapping):
        return {key: strip_credentials(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strip_credentials(item) for item in value]
    if not isinstance(value, str) or ":/" not in value:
        return value
    # A standalone URL may contain spaces. A URL at the start of a message ends at ": ".
    full_match = re.fullmatch(rf"({_SCHEME})(.*)", value, re.IGNORECASE)
    if full_match and ": " not in value.rpartition("@")[2]:
        return _strip_url(*full_match.groups())
    return _URL.sub(lambda match: _strip_url(*match.groups()), value)


def strip_directories(value: Any) -> Any:
    """Return `value` with each path or URL reduced to its last component, for files that users share.

    It recurses into lists and mappings.
    """
    if isinstance(value, Mapping):
        return {key: strip_directories(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strip_directories(item) for item in value]
    if not isinstance(value, str | os.PathLike):
        return value
    text = strip_credentials(os.fspath(value))
    if is_url(text):
        return PurePosixPath(text.partition("?")[0]).name
    # Other text, such as a class name, may also contain a slash.
    is_absolute = text.startswith(("/", "~/", "../")) or PureWindowsPath(text).is_absolute()
    if isinstance(value, os.PathLike) or is_absolute or os.path.exists(text):  # noqa: PTH110, for any text
        return PureWindowsPath(text).name or text
    return text
