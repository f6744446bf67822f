"""Translates go-caatsm's settings file and variables into ours, before they are validated."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from streamapp import SetupError

CONFIG_VARIABLE = "CAATSM_CONFIG_FILE"

_PIPELINE = "pipelines.telegrams"
_CATEGORIES = ["ARR", "CNL", "DEP", "DLA", "FPL", "METAR", "SPECI", "TAF"]


def _within(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


_MOVED = {
    "subscription.topic": f"{_PIPELINE}.subject",
    "publisher.topic": f"{_PIPELINE}.publish_subject",
    "nats.stream": f"{_PIPELINE}.stream",
    "nats.consumer": f"{_PIPELINE}.consumer",
    "nats.publish_stream": f"{_PIPELINE}.publish_stream",
    "aftn.validation_enabled": f"{_PIPELINE}.aftn.validation_enabled",
    "aftn.message_gap_threshold": f"{_PIPELINE}.aftn.message_gap_threshold",
    "timeouts.ack_wait": "nats.consumer_rules.ack_wait",
    "nats.auth.tls_enabled": "nats.tls.enabled",
    "nats.auth.tls_ca_file": "nats.tls.ca_file",
    "nats.auth.tls_cert_file": "nats.tls.cert_file",
    "nats.auth.tls_key_file": "nats.tls.key_file",
}
_SHARED = [
    *_within("nats", "url mode"),
    *_within("nats.stream_limits", "max_msgs max_bytes max_age discard storage replicas"),
    *_within("nats.consumer_rules", "max_deliver ack_wait max_ack_pending backoff"),
    *_within("nats.consumer_rules", "deliver_policy start_sequence start_time"),
    *_within("nats.auth", "token credentials_file user password"),
    *_within("dlq", "enabled subject"),
    *_within("postgres", "url max_conns"),
    *_within("log", "level format"),
    *_within("monitoring", "addr health_timeout"),
    *_within("telemetry", "enabled endpoint insecure"),
]
_MEANINGLESS = [
    *_within("nats", "client cluster dlq_stream auto_provision consumer_rules.replay_policy"),
    *_within("subscription", "queue_group"),
    *_within("postgres", "min_conns"),
    *_within("app", "batch_size batch_timeout monitor_interval"),
    *_within("timeouts", "reconnect_wait server close"),
    *_within("log", "output file max_size max_backups max_age compress development"),
    *_within("log", "disable_caller disable_stacktrace"),
    *_within("log.sampling", "initial thereafter tick"),
    *_within("monitoring", "disabled enable_metrics enable_health read_timeout write_timeout"),
    *_within("aftn", "enable_sequence_gap_detection"),
]
_KEYS = [*_MOVED, *_SHARED, *_MEANINGLESS]
_OWN_SECTIONS = (
    "subscription",
    "publisher",
    "aftn",
    "app",
    "timeouts",
    "log.sampling",
)

_DEFAULTS = {
    f"{_PIPELINE}.stream": "TELEGRAM",
    f"{_PIPELINE}.consumer": "telegram-consumer",
    f"{_PIPELINE}.publish_categories": _CATEGORIES,
    "nats.stream_limits.max_msgs": 100_000,
    "nats.stream_limits.max_bytes": 64 * 1024 * 1024,
    "nats.stream_limits.max_age": "24h",
    "nats.consumer_rules.ack_wait": "30s",
    "nats.consumer_rules.max_ack_pending": 1024,
    "monitoring.addr": ":2112",
    "log.format": "json",
}
_SYNONYMS = {
    "log.format": {"console": "text"},
    "log.level": dict.fromkeys(("dpanic", "panic", "fatal"), "error"),
}
# In Go an empty or zero value stands for one that was not given.
_UNSET = ("", "0", "0s", "[]")
_FLAG_VARIABLES = {
    "NATS_SERVER": "nats.url",
    "NATS_SUBJECT": "subscription.topic",
    "POSTGRES_URL": "postgres.url",
}


def variables(environ: Mapping[str, str], file: Mapping[str, Any]) -> dict[str, str]:
    """go-caatsm's variables by dotted key. Others are ignored: Kubernetes sets CAATSM_PORT."""
    spellings = {
        "CAATSM_" + key.upper().replace(".", joint): key for key in _KEYS for joint in ("_", "__")
    }
    found = {key: environ[name] for name, key in spellings.items() if environ.get(name)}
    if _is_caatsm({*file, *(key.partition(".")[0] for key in found)}):
        found |= {key: environ[name] for name, key in _FLAG_VARIABLES.items() if environ.get(name)}
    return found


def translate(values: dict[str, Any], overrides: Sequence[str] = ()) -> str | None:
    """Rewrite the tables in place, and return the warning that they deserve, if any.

    Of a setting that has both names ours wins, unless only theirs is among the ``overrides``.
    """
    whole = _is_caatsm(values)
    if not (whole or isinstance(_get(values, _PIPELINE), dict)):
        return None
    if whole:
        _tidy(values)
    for theirs, ours in _MOVED.items():
        if (value := _pop(values, theirs)) is not None:
            if theirs in overrides and ours not in overrides and theirs != "timeouts.ack_wait":
                _pop(values, ours)
            _set_default(values, ours, value)
    ignored = [key for key in _MEANINGLESS if _pop(values, key) is not None]
    _refuse_misspellings(values)
    notes = [f"these keys of go-caatsm have no effect: {', '.join(ignored)}"] if ignored else []
    if whole:
        notes += _settle_subjects(values)
        for key, value in _DEFAULTS.items():
            _set_default(values, key, value)
    return f"Settings: {'; '.join(notes)}. See docs/how-to/switching.md" if notes else None


def _is_caatsm(sections: Iterable[str]) -> bool:
    return not {"subscription", "publisher"}.isdisjoint(sections)


def _tidy(values: dict[str, Any]) -> None:
    """Give values the meaning that they have for go-caatsm."""
    for key in (*_MOVED, *_SHARED):
        if (value := _pop(values, key)) is None or str(value).strip() in _UNSET:
            continue
        if key == "nats.url" and "://" not in str(value):
            value = f"nats://{value}"
        _set_default(values, key, _SYNONYMS.get(key, {}).get(str(value).lower(), value))
    if _is_off(_get(values, "nats.auth.tls_enabled")):
        for key in _within("nats.auth", "tls_ca_file tls_cert_file tls_key_file"):
            _pop(values, key)
    if not _is_off(_get(values, "monitoring.disabled")):
        # A worker always serves its probes, but need not show them to the network.
        port = str(_pop(values, "monitoring.addr") or _DEFAULTS["monitoring.addr"]).split(":")[-1]
        _set_default(values, "monitoring.addr", f"127.0.0.1:{port}")
    if str(_get(values, "nats.consumer_rules.max_deliver")) == "-1":  # no limit
        _pop(values, "nats.consumer_rules.max_deliver")
        _set_default(values, "nats.consumer_rules.max_deliver", 1_000_000)


def _is_off(value: object) -> bool:
    return str(value).lower() in ("none", "false", "f", "0")


def _settle_subjects(values: dict[str, Any]) -> Iterator[str]:
    output = _get(values, f"{_PIPELINE}.publish_subject")
    if output is None:
        raise SetupError("wrong settings: publisher.topic is required")
    if _get(values, f"{_PIPELINE}.subject") is None:
        subject = "telegram.>"
        if any(str(it).startswith("telegram.") for it in (output, _get(values, "dlq.subject"))):
            subject = "telegram.serial"
            yield (
                "subscription.topic is not set, and go-caatsm's default telegram.> would read the "
                f"pipeline's own output, so only {subject} is read"
            )
        _set_default(values, f"{_PIPELINE}.subject", subject)


def _refuse_misspellings(values: dict[str, Any]) -> None:
    """Validation knows our keys alone, so it could not suggest one of go-caatsm's."""
    for section in (*_OWN_SECTIONS, "nats", "nats.auth"):
        table = _get(values, section)
        if table is not None and not isinstance(table, dict):
            raise SetupError(f"wrong settings: {section} must be a section, written [{section}]")
        known = [key.rpartition(".")[2] for key in _KEYS if key.rpartition(".")[0] == section]
        foreign = section in _OWN_SECTIONS
        for name in table or ():
            close = difflib.get_close_matches(name.lower(), known, 1, 0.6 if foreign else 0.85)
            if foreign or (close and f"{section}.{close[0]}" not in _SHARED):
                hint = f"did you mean {section}.{close[0]}?" if close else None
                hint = hint or f"the keys there are {', '.join(known)}"
                raise SetupError(f"wrong settings: {section}.{name} is unknown: {hint}")
        if foreign:
            _pop(values, section)


def _get(values: Any, key: str) -> Any:
    for name in key.split("."):
        values = values.get(name) if isinstance(values, dict) else None
    return values


def _pop(values: dict[str, Any], key: str) -> Any:
    section, _, name = key.rpartition(".")
    table = _get(values, section) if section else values
    return table.pop(name, None) if isinstance(table, dict) else None


def _set_default(values: Any, key: str, value: object) -> None:
    """A value in the place of a section is left for validation to name."""
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            return
    values.setdefault(name, value)
