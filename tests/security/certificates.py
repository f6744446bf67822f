"""A private authority with a server's and a client's certificate, and an unrelated authority."""

import ssl

import trustme


class Certificates:
    """The server's is for 127.0.0.1 alone, so `localhost` reaches it under a wrong name."""

    def __init__(self, directory):
        authority = trustme.CA()
        self.ca = _save(directory / "ca.pem", authority.cert_pem)
        self.other_ca = _save(directory / "other-ca.pem", trustme.CA().cert_pem)
        server = authority.issue_cert("127.0.0.1")
        self.server = _save(directory / "server.pem", server.private_key_and_cert_chain_pem)
        client = authority.issue_cert("streamapp", common_name="streamapp")
        self.cert = _save(directory / "client.pem", client.cert_chain_pems[0])
        self.key = _save(directory / "client.key", client.private_key_pem)
        stranger = trustme.CA().issue_cert("streamapp", common_name="streamapp")
        self.stranger = _save(directory / "stranger.pem", stranger.private_key_and_cert_chain_pem)

    @property
    def tls(self):
        """A `tls` section that is right for every server."""
        return {"ca_file": self.ca, "cert_file": self.cert, "key_file": self.key}

    def server_context(self, *, verify):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self.server)
        context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
        return context


def _save(path, blob):
    blob.write_to_path(path)
    path.chmod(0o600)
    return str(path)
