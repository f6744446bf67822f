"""What the demo sends."""

import json
from datetime import UTC, datetime

from agents.telegrams.samples import telegram

POISON = (
    b"",
    b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR",
    b"ZCZC TMQ9999 010000\r\nFF ZBTJZPZX\r\n010000 ZSSSZPZX\r\n(DEP-CCA1532)\r\nNNNN\r\n",
)

ORDERS, STEPS = 50, ("placed", "paid", "packed", "shipped")
UNLUCKY_ORDER = "A17"

DASHBOARD = """
INSERT INTO dashboard_alarm (id) VALUES (67890), (67891), (67892);
INSERT INTO desk_tickets (subject, starts, ends, services)
VALUES ('Line card swap in Milan', now() - interval '1h', now() + interval '1h', '{MIL-VIE}');
"""


def telegrams(numbers: range, when: datetime) -> list[bytes]:
    """Every twentieth is sent twice."""
    bodies = [telegram(number, when=when) for number in numbers]
    return bodies + bodies[::20]


def order_events() -> list[bytes]:
    """One payment has its amount in words."""
    orders = [f"A{number}" for number in range(ORDERS)]
    return [
        order_event(order, step, "twelve" if (order, step) == (UNLUCKY_ORDER, "paid") else 1200)
        for step in STEPS
        for order in orders
    ]


def order_event(order: str, step: str, cents: int | str = 1200) -> bytes:
    return json.dumps({"order": order, "step": step, "cents": cents}).encode()


def alarms() -> list[bytes]:
    fibre_cut = _alarm(67890, "Loss of signal between Amsterdam and London", "AMS-LON")
    return [
        fibre_cut,
        fibre_cut,
        _alarm(67891, "Interface down in Milan", "MIL-VIE"),
        _alarm(67892, "Fan speed is high", "PAR-GEN", severity="LOW"),
        _alarm(99999, "An alarm that the dashboard has no row for", "MAD-LIS"),
    ]


def _alarm(number: int, description: str, service: str, severity: str = "CRITICAL") -> bytes:
    alarm = {
        "id": number,
        "status": "ACTIVE",
        "phase": "FINALIZED",
        "severity": severity,
        "description": description,
        "init_time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}",
        "services": [service],
    }
    return json.dumps(alarm).encode()
