"""Users and ACLs, set over the wire: each of Apache's tools would take seconds to start."""

import hashlib
import shlex
import socket
import struct
from itertools import pairwise

from aiokafka.protocol.admin import CreateAclsRequest

from streamapp.connections.kafka import Kafka
from streamapp.settings.model import KafkaSettings

_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
_RESOURCES = {"--topic": 2, "--group": 3}
_PATTERNS = {"literal": 3, "prefixed": 4}
_ALLOW = 3


def administrator(stack):
    return Kafka(KafkaSettings(brokers=stack.kafka_brokers)).admin()


async def grant(stack, commands):
    """Do what these kafka-acls.sh commands would."""
    async with administrator(stack) as admin:
        for command in commands.replace("\\\n", " ").strip().splitlines():
            words = shlex.split(command)
            pairs = list(pairwise(words))
            options = dict(pairs)
            [flag] = options.keys() & _RESOURCES
            pattern = _PATTERNS[options.get("--resource-pattern-type", "literal")]
            whom = (_RESOURCES[flag], options[flag], pattern, options["--allow-principal"], "*")
            for operation in (value for key, value in pairs if key == "--operation"):
                request = CreateAclsRequest(*whom, _OPERATIONS[operation], _ALLOW)
                assert (await admin._send_request(request)).creation_responses[0][0] == 0


def add_scram_login(stack, user, password, bits):
    """An AlterUserScramCredentials request, which aiokafka lacks."""

    def compact(data):
        return bytes([len(data) + 1]) + data

    salted = hashlib.pbkdf2_hmac(f"sha{bits}", password.encode(), b"salt", 4096)
    login = compact(user.encode()) + struct.pack(">bi", bits // 256, 4096)
    login += compact(b"salt") + compact(salted)
    request = struct.pack(">hhih", 51, 0, 0, -1) + b"\0\1\2" + login + b"\0\0"
    with socket.create_connection(("127.0.0.1", stack.port("kafka")), timeout=60) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as replies:
            reply = replies.read(int.from_bytes(replies.read(4)))
    assert user.encode() + b"\0\0" in reply, reply
