"""Finds out why Kafka cannot be reached. aiokafka only logs that, so we connect once more."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    BrokerResponseError,
    IllegalSaslStateError,
    KafkaError,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from streamapp.connections.causes import why_not_connected
from streamapp.redaction import explain

_TIMEOUT = 4.0
_HANG_UPS = {
    "PLAINTEXT": "it may want TLS (kafka.tls) or a login (kafka.sasl)",
    "SASL_PLAINTEXT": "it may want TLS (kafka.tls)",
    "SSL": "it may want a client certificate or a login (kafka.sasl), or not speak TLS",
    "SASL_SSL": "it may want a client certificate, or not speak TLS",
}

_Address = tuple[str, int]


async def diagnose(client_options: Mapping[str, Any]) -> str | None:
    """None if every broker answers now, or is merely slow."""
    options = dict(client_options)
    given = [(host, port) for host, port, _ in collect_hosts(options.pop("bootstrap_servers"))]
    try:
        async with asyncio.timeout(_TIMEOUT):
            failures, advertised = await _visit(sorted(given), options)
            if not advertised:
                return failures and f"cannot connect to {failures}"
            failures, _ = await _visit(sorted(advertised), options)
            return failures and f"cannot connect to the advertised address {failures}"
    except TimeoutError:
        return None


async def _visit(
    addresses: Sequence[_Address], options: Mapping[str, Any]
) -> tuple[str | None, set[_Address]]:
    """The failures, each reason once, and the brokers that the others name."""
    failed: dict[str, list[str]] = {}
    advertised: set[_Address] = set()
    outcomes = await asyncio.gather(*(_ask(address, options) for address in addresses))
    for (host, port), outcome in zip(addresses, outcomes, strict=True):
        if isinstance(outcome, str):
            failed.setdefault(outcome, []).append(f"{host}:{port}")
        else:
            advertised |= outcome
    failures = "; ".join(f"{', '.join(places)}: {reason}" for reason, places in failed.items())
    return failures or None, advertised


async def _ask(address: _Address, options: Mapping[str, Any]) -> set[_Address] | str:
    try:
        connection = await create_conn(*address, **options)
        try:
            response = await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    except UnsupportedSaslMechanismError:
        return f"it does not offer {options['sasl_mechanism']}: change kafka.sasl.mechanism"
    except IllegalSaslStateError:
        return "it takes no SASL login on this port: check the port, or remove kafka.sasl"
    except BrokerResponseError as refusal:
        said = explain(Exception(*refusal.args[:1]))
        return f"the login of {options.get('sasl_plain_username')} was refused ({said})"
    except (OSError, KafkaError) as error:
        return why_not_connected(error, if_closed=_HANG_UPS[options["security_protocol"]])
    return {(host, port) for _, host, port, *_ in response.brokers}
