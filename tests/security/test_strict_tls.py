"""The authority that a plain `openssl req -x509` makes, verified as Python 3.13 and later do."""

import asyncio
import shutil
import ssl
import subprocess

import pytest

from streamapp.connections.causes import why_not_connected

KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


async def complaint(directory, *extensions):
    def issue(name, *options):
        files = "-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"
        command = ["openssl", "req", "-x509", *KEY, *files, *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    issue("ca", *extensions)
    leaf = "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(directory / "server.pem", directory / "server.key")
    strict = ssl.create_default_context(cafile=directory / "ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    server = await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", 0, ssl=serving)
    try:
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=strict)
    except OSError as error:
        return why_not_connected(error)
    finally:
        server.close()
    return writer.close()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
async def test_the_error_names_an_extension_that_mends_it(tmp_path):
    reason = await complaint(tmp_path)
    assert reason.startswith("Python 3.13 and later refuse")
    assert await complaint(tmp_path, "-addext", reason.split()[-1]) is None
