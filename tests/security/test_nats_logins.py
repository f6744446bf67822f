"""A NATS server takes one kind of login, so each of these has its own."""

import base64
import json
import os
import time

import nkeys

from tests.security.support import assert_hidden, trouble

TOKEN = "t@ken/with:odd#signs"


class Key:
    def __init__(self, prefix):
        self.seed = nkeys.encode_seed(os.urandom(32), prefix)
        self._pair = nkeys.from_seed(bytearray(self.seed))
        self.public = self._pair.public_key.decode()

    def vouch_for(self, other, kind, **claims):
        """A JWT, as nsc would issue it."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iat": int(time.time()), "iss": self.public, "sub": other.public, "name": kind}
        body["nats"] = {"type": kind, "version": 2, **claims}
        signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, body))
        return f"{signed}.{encoded(self._pair.sign(signed.encode()))}"


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


async def test_a_token_logs_in_and_is_not_sent_when_tls_is_wanted_but_absent(
    own_stack, certificates
):
    own_stack.configure("nats", f'authorization {{ token: "{TOKEN}", timeout: 10 }}')
    own_stack.up(["nats"])
    section = {"url": own_stack.nats_url, "auth": {"token": TOKEN}}

    assert await trouble("nats", section) is None
    refusal = await trouble("nats", section | {"auth": {"token": f"not {TOKEN}"}})
    assert "the login was refused" in refusal
    assert_hidden([TOKEN], refusal)
    for secure in ({"tls": certificates.tls}, {"url": section["url"].replace("nats:", "tls:")}):
        assert "does not offer TLS" in await trouble("nats", section | secure)


async def test_a_credentials_file_logs_in(own_stack, tmp_path):
    operator, user = Key(nkeys.PREFIX_BYTE_OPERATOR), Key(nkeys.PREFIX_BYTE_USER)
    system, account, unknown = (Key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(3))
    unlimited = {"subs": -1, "data": -1, "payload": -1}
    accounts = {
        it.public: operator.vouch_for(it, "account", limits={**unlimited, "conn": -1})
        for it in (system, account)
    }
    own_stack.configure(
        "nats",
        f"operator: {operator.vouch_for(operator, 'operator')}\n"
        f"system_account: {system.public}\n"
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts, indent=1)}",
    )
    own_stack.up(["nats"])

    async def log_in(issuer, line_end="\n"):
        file = tmp_path / "user.creds"
        file.write_text(
            f"-----BEGIN NATS USER JWT-----\n{issuer.vouch_for(user, 'user', **unlimited)}\n"
            "------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n"
            "------END USER NKEY SEED------\n",
            newline=line_end,
        )
        section = {"url": own_stack.nats_url, "auth": {"credentials_file": file}}
        return await trouble("nats", section)

    assert await log_in(account) is None
    assert await log_in(account, "\r\n") is None
    assert "the login was refused" in await log_in(unknown)
