"""The driver's parameters and TLS context, from a URL and the option file that it may name."""

import configparser
import ssl
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from transfer.engines.links.peers import connect_seconds
from transfer.errors import BadUsage
from transfer.job.urls import Endpoint

# These are MySQL's own names, from the weakest to the strongest.
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_crl")
_FLAGS = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}
_MAX_CONNECT_SECONDS = 31_536_000


def _flag(text: str) -> bool:
    return _FLAGS[text.lower()]


def _mode(text: str) -> str:
    return _MODES[_MODES.index(text.upper().replace("-", "_"))]


def _seconds(text: str) -> int:
    if not 1 <= int(text) <= _MAX_CONNECT_SECONDS:
        raise ValueError(text)
    return int(text)


_OPTIONS: dict[str, Callable[[str], Any]] = {
    "connect_timeout": _seconds,
    **dict.fromkeys(("unix_socket", "read_default_file", "password", "passwd"), str),
    "ssl_mode": _mode,
    **dict.fromkeys((*_TLS_FILES, "ssl_key_password", "ssl_cipher"), str),
    **dict.fromkeys(("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"), _flag),
}
# MariaDB's client has these in place of ssl-mode.
_IN_FILES = _OPTIONS | dict.fromkeys(("ssl", "skip_ssl", "ssl_verify_server_cert"), _flag)
_IN_FILES |= {"ssl_password": str}


def parameters(endpoint: Endpoint) -> dict[str, Any]:
    url, role = endpoint.url, endpoint.role
    # Text always travels as utf8mb4, whatever a URL made for another program asks.
    given = {key: values[-1] for key, values in url.normalized_query.items() if key != "charset"}
    options = _parse_options(given, _OPTIONS, f"The {role} URL")
    found: dict[str, Any] = {"host": url.host, "port": url.port or 0, "user": url.username}
    found["connect_timeout"] = options.get("connect_timeout", connect_seconds())
    found |= {key: options[key] for key in ("unix_socket", "read_default_file") if key in options}
    password = url.password or options.get("password") or options.get("passwd", "")
    # The driver would encode a str as Latin-1.
    found["password"] = password.encode()
    file = options.get("read_default_file")
    from_file = {} if file is None else _tls_options_in(role, file)
    mode = _strongest_mode(options) or _strongest_mode(from_file) or "PREFERRED"
    options = from_file | options
    if mode == "DISABLED":
        return found | {"ssl_disabled": True}
    if mode == "PREFERRED" and options.keys() & _TLS_FILES:
        mode = "REQUIRED"
    # Naming a certificate authority turns verification on, unless it is explicitly off.
    trusts = options.keys() & {"ssl_ca", "ssl_capath"}
    if mode == "REQUIRED" and trusts and options.get("ssl_verify_cert", True):
        mode = "VERIFY_CA"
    return found if mode == "PREFERRED" else found | {"ssl": _context(role, mode, options)}


@cache
def sharing_default_context(driver_class: Any) -> Any:
    """Subclass the driver's connection, so that the PREFERRED mode makes its TLS context once.

    Making it reads all the system's certificates. To pass one in would make TLS required.
    """

    class DriverConnection(driver_class):  # type: ignore[misc]
        _default_context = None

        def _create_ssl_ctx(self, options: object) -> Any:
            if options:
                return super()._create_ssl_ctx(options)
            if DriverConnection._default_context is None:
                DriverConnection._default_context = super()._create_ssl_ctx(options)
            return DriverConnection._default_context

    return DriverConnection


def _parse_options(
    given: dict[str, str], known: dict[str, Callable[[str], Any]], where: str
) -> dict[str, Any]:
    options = {}
    for key, text in given.items():
        name = key.replace("-", "_")
        try:
            options[name] = known[name](text)
        except (KeyError, ValueError):
            raise BadUsage(
                f'{where}\'s option "{key}" is unknown or has a wrong value.',
                f"The options are {', '.join(_OPTIONS)}. ssl_mode is one of {', '.join(_MODES)}.",
            ) from None
    return options


def _tls_options_in(role: str, file: str) -> dict[str, Any]:
    """The driver reads the login from the file, but would ignore its strictest TLS options."""
    parser = configparser.RawConfigParser(allow_no_value=True)
    try:
        parser.read_string(Path(file).expanduser().read_text())
    except (OSError, UnicodeError, configparser.Error) as error:
        # The parser's own words would quote a line, which may hold the password.
        why = error.strerror if isinstance(error, OSError) else "it is not in the form of one"
        raise BadUsage(f"Cannot read the {role}'s option file {file}: {why}.") from None
    group = dict(parser.items("client", raw=True)) if parser.has_section("client") else {}
    given = {}
    for key, text in group.items():
        name = key.replace("-", "_").removeprefix("loose_")
        if "ssl" in name and name in _IN_FILES:
            given[name] = "on" if text is None else text.partition(" #")[0].strip().strip("\"'")
    return _parse_options(given, _IN_FILES, f"The {role}'s option file")


def _strongest_mode(options: dict[str, Any]) -> str | None:
    asks = {
        "VERIFY_IDENTITY": options.get("ssl_verify_identity")
        or options.get("ssl_verify_server_cert"),
        "VERIFY_CA": options.get("ssl_verify_cert"),
        "REQUIRED": options.get("ssl"),
        "PREFERRED": False,
        "DISABLED": options.get("ssl_disabled") or options.get("skip_ssl"),
    }
    modes = [mode for mode, asked in asks.items() if asked or mode == options.get("ssl_mode")]
    return max(modes, key=_MODES.index, default=None)


def _context(role: str, mode: str, options: dict[str, Any]) -> ssl.SSLContext:
    files = {key: str(Path(options[key]).expanduser()) for key in _TLS_FILES if key in options}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    try:
        if mode == "REQUIRED":
            context.verify_mode = ssl.CERT_NONE
        elif "ssl_ca" in files or "ssl_capath" in files:
            context.load_verify_locations(files.get("ssl_ca"), files.get("ssl_capath"))
        else:
            context.load_default_certs()
        if "ssl_crl" in files:
            context.load_verify_locations(files["ssl_crl"])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if "ssl_cert" in files:
            password = options.get("ssl_key_password") or options.get("ssl_password", "")
            context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"), password)
        if "ssl_cipher" in options:
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        named = ", ".join(files.values()) or "its ciphers"
        raise BadUsage(f"Cannot set up TLS for the {role} with {named}: {error}.") from None
    return context
