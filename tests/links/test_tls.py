"""TLS verifies all that it is asked to, against servers whose certificates are made here."""

import os
import shutil
import ssl
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.engines.mysql import Mysql
from tests.links.sessions import fill
from tests.support.databases import Postgres
from transfer.engines.contracts.base import Options
from transfer.engines.mysql.client.connection import Connection, Server
from transfer.errors import BadUsage, Failed
from transfer.job.urls import resolve


def certificate(folder, name, authority=None, names="IP:127.0.0.1"):
    made = SimpleNamespace(cert=folder / f"{name}.pem", key=folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={name}", "-keyout", made.key, "-out", made.cert]
    if authority:
        command += ["-CA", authority.cert, "-CAkey", authority.key]
        command += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return made


def outcome(folder, url):
    try:
        connection = Connection(Server(resolve("source", url, folder), Options(1, 1, folder)))
    except BadUsage:
        return "bad usage"
    except Failed:
        return "refused"
    [(_, cipher)] = connection.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    connection.close()
    return "encrypted" if cipher else "plain"


@pytest.mark.both_versions
def test_mysql_verifies_what_the_url_or_the_option_file_asks_for(
    own_mysql_server, tmp_path, monkeypatch
):
    server, right, wrong = own_mysql_server, *(certificate(tmp_path, n) for n in ("ca", "other"))
    own = certificate(tmp_path, "server", right)
    url = Mysql(server).url
    if "mariadb" in url:
        assert outcome(tmp_path, f"{url}?ssl_mode=REQUIRED") == "refused"
    known = Server(resolve("source", url, tmp_path), Options(1, 1, tmp_path))
    Connection(known).close()
    server.stop()
    server.start(f"--ssl-cert={own.cert}", f"--ssl-key={own.key}", f"--ssl-ca={right.cert}")
    with closing(Connection(known)) as later:
        assert later.execute("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]
    misnamed = url.replace("127.0.0.1", "localhost")

    def filed(*lines):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.cnf"
        file.write_text("\n".join(["[client]", *lines]))
        return f"read_default_file={file}"

    cases = {
        url: "encrypted",
        f"{url}?ssl_disabled=true": "plain",
        f"{url}?ssl_ca={right.cert}": "encrypted",
        f"{url}?ssl_ca={wrong.cert}": "refused",
        f"{url}?ssl_ca={wrong.cert}&ssl_verify_cert=false": "encrypted",
        f"{url}?ssl_ca={tmp_path}/none": "bad usage",
        f"{url}?ssl_verify_cert=true": "refused",
        f"{url}?ssl-mode=verify_identity&ssl-ca={right.cert}": "encrypted",
        f"{url}?ssl_mode=strict": "bad usage",
        f"{misnamed}?ssl_ca={right.cert}": "encrypted",
        f"{misnamed}?ssl_ca={right.cert}&ssl_verify_identity=true": "refused",
        f"{url}?{filed('ssl-mode=DISABLED')}": "plain",
        f"{url}?{filed('ssl-mode=VERIFY_CA')}": "refused",
        f"{url}?{filed('loose-ssl_mode = VERIFY_CA # always')}": "refused",
        f"{url}?{filed('ssl-verify-server-cert')}": "refused",
        f"{url}?{filed(f'ssl-ca={wrong.cert}')}": "refused",
        f"{url}?{filed('ssl-mode=VERIFY_IDENTITY', f'ssl-ca={right.cert}')}": "encrypted",
        f"{misnamed}?{filed('ssl-mode=VERIFY_IDENTITY')}&ssl_ca={right.cert}": "refused",
        f"{url}?read_default_file={tmp_path}/none": "bad usage",
    }
    assert {each: outcome(tmp_path, each) for each in cases} == cases
    monkeypatch.setenv("SSL_CERT_FILE", str(right.cert))
    assert outcome(tmp_path, f"{url}?ssl_verify_identity=true") == "encrypted"
    assert outcome(tmp_path, f"{misnamed}?ssl_verify_identity=true") == "refused"


def test_mysql_reads_the_systems_certificates_at_most_once(mysql, tmp_path, monkeypatch):
    loads = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *given: loads.append(given))
    for _ in range(3):
        assert outcome(tmp_path, mysql.url) in ("plain", "encrypted")
    assert len(loads) <= 1


def test_postgres_takes_the_systems_authorities_from_where_the_system_has_them(
    own_postgres_server, tmp_path
):
    server, authority = own_postgres_server, certificate(tmp_path, "ca")
    own = certificate(server.folder, "server", authority)
    if server.user:
        shutil.chown(own.key, server.user)
    source = Postgres(server)
    fill(source, 1)
    settings = {"ssl": "on", "ssl_cert_file": own.cert, "ssl_key_file": own.key}
    source.run(*(f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items()))
    server.stop()
    server.start()
    # The system's own store is not for a test to change, so Python is told that it is elsewhere.
    program = f"""
import ssl, sys
paths = ssl.get_default_verify_paths()._replace(cafile={str(authority.cert)!r})
ssl.get_default_verify_paths = lambda: paths
from transfer.cli.main import main
main()"""
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("SSL_CERT", "TRANSFER_"))}

    def start(name, url):
        line = ["start", name, "--from", f"{url}?sslrootcert=system", "--to", f"{name}.duckdb"]
        return subprocess.run(
            [sys.executable, "-c", program, *line],
            env=clean | {"TRANSFER_HOME": str(tmp_path / "home")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    done = start("named", source.url)
    assert done.returncode == 0, done.stderr
    assert (
        "does not match" in start("misnamed", source.url.replace("127.0.0.1", "localhost")).stderr
    )
