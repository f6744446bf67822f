"""A settings file for a local stack, with both pipelines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from streamapp import shipped
from streamapp.stack.stack import Stack


def write_settings(stack: Stack, more_pipelines: Mapping[str, object] | None = None) -> Path:
    """Keep a file that is there already, since a person may have edited it. Ports do not change."""
    path = stack.directory / "streamapp.toml"
    if not path.exists():
        settings = _settings(stack)
        settings["pipelines"] = {**settings["pipelines"], **(more_pipelines or {})}
        path.touch(mode=0o600)
        path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    return path


def _settings(stack: Stack) -> dict[str, Any]:
    return {
        "kafka": {"brokers": stack.kafka_brokers, "prefix": "streamapp"},
        "worker": {"data_dir": str(stack.directory / "workers")},
        "postgres": {"url": stack.postgres_url},
        "nats": {"url": stack.nats_url, "mode": "jetstream"},
        "rabbitmq": {"url": stack.rabbitmq_url},
        "monitoring": {"addr": f"127.0.0.1:{stack.port('monitoring')}"},
        **shipped.LOCAL_SETTINGS,
    }
