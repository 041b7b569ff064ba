"""Connections to a tracking database in PostgreSQL."""

import os
import ssl


def trust_system_roots() -> None:
    """The drivers bring their own OpenSSL, which looks for `sslrootcert=system` where it was built."""
    paths = ssl.get_default_verify_paths()
    for variable, path in (("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath)):
        if path:
            os.environ.setdefault(variable, path)
