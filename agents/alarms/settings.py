"""The keys under ``[pipelines.alarms]``."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from agents.alarms import alertmanager
from streamapp import Duration, PipelineSettings, Section


def _list(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [item for item in value.split(",") if item.strip()]


_Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
_Values = Annotated[tuple[str, ...], BeforeValidator(_list)]
_Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

_DETAILS = """\
{{ description }}

Alarm: {{ id }}
Severity: {{ severity }}
Began: {{ init_time }}
Services: {{ services | join(", ") }}
Equipment: {{ equipment | join(", ") }}
"""


class Fields(Section):
    id: _Name = "id"
    """Where a message has the alarm's id. Dots lead into nested objects, as in `alarm.id`."""
    status: _Name = "status"
    """Where it has the status."""
    phase: _Name = "phase"
    """Where it has the phase."""
    severity: _Name = "severity"
    """Where it has the severity."""
    description: _Name = "description"
    """Where it has the description."""
    init_time: _Name = "init_time"
    """Where it has the time at which the alarm began."""
    clear_time: _Name = "clear_time"
    """Where it has the time at which the alarm ended."""
    services: _Name = "services"
    """Where it has the affected services."""
    equipment: _Name = "equipment"
    """Where it has the affected equipment."""


class Rules(Section):
    status: _Values = ("ACTIVE",)
    """The statuses that qualify for a ticket. An empty list allows any."""
    phase: _Values = ("FINALIZED",)
    """The phases that qualify."""
    severity: _Values = ("CRITICAL", "HIGH", "MAJOR")
    """The severities that qualify."""
    labels: dict[str, _Values] = {}
    """The values that qualify for an alert's labels, as in `rules.labels.team = ["noc"]`."""
    annotations: dict[str, _Values] = {}
    """Likewise for its annotations."""


class GroupSettings(Section):
    by: _Values = ()
    """Alarms that share these join the first one's ticket: keys of `fields`, or paths."""
    window: Annotated[Duration, Field(ge=1, le=30 * 86400)] = 600.0
    """How far from the first alarm's time another may begin, and still join."""


class DashboardSettings(Section):
    enabled: bool = True
    """Without a dashboard, no table of alarms is read or written."""
    url: SecretStr | None = None
    """The dashboard's PostgreSQL, MariaDB or MySQL database. Default: `postgres.url`."""
    table: _Name = "dashboard_alarm"
    """The table of alarms, or `schema.table`."""
    id_column: _Name = "id"
    """Its column for the alarm's id."""
    ticket_column: _Name = "ticket_ref"
    """Its column for the ticket's reference."""
    create: bool = False
    """Create the table if it is missing, for a trial without a dashboard."""
    grace: Duration = 0.0
    """How long after a message's arrival its alarm may still be missing from the table."""

    @field_validator("url")
    @classmethod
    def _is_known(cls, url: SecretStr | None) -> SecretStr | None:
        schemes = "postgresql://", "postgres://", "mariadb://", "mysql://"
        if url and not url.get_secret_value().startswith(schemes):
            raise ValueError(
                "expected a URL that starts with postgresql://, mariadb:// or mysql://"
            )
        return url


class TemplateSettings(Section):
    subject: str = "{{ severity }} alarm {{ id }}{{ ': ' if description }}{{ description }}"
    """The subject of a ticket or comment, as a Jinja template."""
    text: str = _DETAILS
    """The text of a new ticket."""
    comment: str = f"An alarm was raised during this maintenance.\n\n{_DETAILS}"
    """The text of a comment on a maintenance ticket."""
    cleared: str = f"The alarm has cleared.\n\n{_DETAILS}"
    """The text of the comment for `on_clear`."""
    escalated: str = f"The severity has risen to {{{{ severity }}}}.\n\n{_DETAILS}"
    """The text of the comment for `on_escalate`."""
    refired: str = f"The alarm has fired again.\n\n{_DETAILS}"
    """The text of the comment for `on_refire`."""
    joined: str = f"Another alarm has joined this ticket.\n\n{_DETAILS}"
    """The text of the comment for an alarm that joins a group."""


class RtSettings(Section):
    url: str
    """Request Tracker's address, such as `https://rt.example.org`."""
    token: SecretStr
    """An authentication token of the account that writes the tickets."""
    ca_file: Path | None = None
    """The authorities to trust, in place of the system's."""
    cert_file: Path | None = None
    """A client certificate, if the server asks for one."""
    key_file: Path | None = None
    """Its key, if that is not in the same file."""
    timeout: Annotated[Duration, Field(gt=0)] = 10.0
    """How long one request may take."""
    queue: _Name = "Incidents"
    """The queue for new tickets."""
    marker_field: _Name = "AlarmMarker"
    """The custom field of that queue which holds the alarm's marker."""
    maintenance_queue: str = "Maintenance"
    """The queue of maintenance tickets. Empty if there is none."""
    services_field: str = "Services"
    """The custom field of that queue which lists services. Empty if there is none."""
    equipment_field: str = "Equipment"
    """The custom field of that queue which lists equipment. Empty if there is none."""
    resolved_status: _Name = "resolved"
    """The status that `on_clear` sets. A ticket in any other inactive one is never reopened."""
    reopened_status: _Name = "open"
    """The status that `on_refire` sets."""


class ZnunySettings(Section):
    url: str
    """The web service's address, which ends in `/nph-genericinterface.pl/Webservice/NAME`."""
    user: _Name
    """The login of the agent that writes the tickets."""
    password: SecretStr
    """Its password."""
    customer: _Name
    """The login or email address of the customer user whose tickets they are."""
    ca_file: Path | None = None
    """The authorities to trust, in place of the system's."""
    cert_file: Path | None = None
    """A client certificate, if the server asks for one."""
    key_file: Path | None = None
    """Its key, if that is not in the same file."""
    timeout: Annotated[Duration, Field(gt=0)] = 10.0
    """How long one request may take."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The server's `OTRSTimeZone`, in which it keeps the times of maintenance."""
    queue: _Name = "Incidents"
    """The queue for new tickets. A sub-queue is written `NOC::Incidents`."""
    state: _Name = "new"
    """Their state."""
    priority: _Name = "3 normal"
    """Their priority."""
    type: str = ""
    """Their type, where `Ticket::Type` is switched on."""
    marker_field: str = "AlarmMarker"
    """The dynamic field that shows a ticket to be an alarm's. If empty, only its title does."""
    maintenance_queue: str = "Maintenance"
    """The queue of maintenance tickets. Empty if there is none."""
    start_field: _Name = "WindowStart"
    """The dynamic field with the start of the work."""
    end_field: _Name = "WindowEnd"
    """The one with its end."""
    services_field: str = "Services"
    """The one that lists services. Empty if there is none."""
    equipment_field: str = "Equipment"
    """The one that lists equipment. Empty if there is none."""
    resolved_state: _Name = "closed successful"
    """The state that `on_clear` sets. A ticket in any other closed one is never reopened."""
    reopened_state: _Name = "open"
    """The state that `on_refire` sets."""


class Settings(PipelineSettings):
    exchange: str | None = "dashboard.notifications"
    """RabbitMQ: the exchange to bind a new queue to."""
    queue: str | None = "streamapp.alarms"
    """RabbitMQ: the queue to consume."""

    format: Annotated[Literal["dashboard", "alertmanager"], _Lower] = "dashboard"
    """Whose messages they are. Alertmanager's change some defaults."""
    desk: str = "builtin"
    """The ticket system: `builtin`, `rt`, `znuny`, or `module:factory` for a desk of your own."""
    desk_options: dict[str, Any] = Field(default={}, repr=False)
    """What that factory is called with, as keyword arguments."""
    installation: _Name | None = None
    """Tells this installation's tickets from another's. Required, except with the built-in desk."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The zone of times in a message that have no offset."""
    maintenance_margin: Annotated[Duration, Field(le=30 * 86400)] = 0.0
    """How far outside a maintenance window an alarm still belongs to it."""
    on_clear: Annotated[Literal["ignore", "comment", "resolve"], _Lower] = "ignore"
    """What to do when an alarm that has a ticket clears."""
    on_escalate: Annotated[Literal["ignore", "comment", "priority"], _Lower] = "ignore"
    """What to do when its severity rises above the highest so far."""
    on_refire: Annotated[Literal["ignore", "comment", "reopen"], _Lower] = "ignore"
    """What to do when it fires again after clearing."""
    reopen_within: Duration = 86400.0
    """Without a dashboard, a firing this long after the clear gets a ticket of its own."""
    clear_statuses: _Values = ("CLEAR", "CLEARED", "CLOSED", "RESOLVED")
    """The statuses which say that an alarm has cleared."""
    severities: _Values = ("INFO", "WARNING", "MINOR", "MAJOR", "HIGH", "CRITICAL")
    """The severities, from the lowest to the highest. Any other never counts as a rise."""
    priorities: dict[str, int] = {}
    """The ticket's priority for each severity, for `on_escalate`. Default: the desk's own."""
    group: GroupSettings = GroupSettings()
    fields: Fields = Fields()
    rules: Rules = Rules()
    dashboard: DashboardSettings = DashboardSettings()
    templates: TemplateSettings = TemplateSettings()
    rt: RtSettings | None = None
    znuny: ZnunySettings | None = None

    @property
    def attempts(self) -> int:
        return self.retry.max_deliver or 6

    @property
    def actions(self) -> dict[str, str]:
        """The `on_` keys that are switched on."""
        keys = "on_clear", "on_escalate", "on_refire"
        return {key: action for key in keys if (action := getattr(self, key)) != "ignore"}

    @property
    def follows(self) -> bool:
        """Whether an alarm's later messages matter. Without a dashboard they end an occurrence."""
        return bool(self.actions) or not self.dashboard.enabled

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_format(cls, values: Any) -> Any:
        if isinstance(values, dict) and str(values.get("format")).strip().lower() == "alertmanager":
            return _over(_alertmanager_defaults(values), values)
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.desk not in ("builtin", "rt", "znuny") and ":" not in self.desk:
            raise ValueError(
                'desk must be "builtin", "rt", "znuny", or "module:factory" for your own'
            )
        if self.desk == "rt" and not self.rt:
            raise ValueError('desk = "rt" needs rt.url and rt.token')
        if self.rt and "desk" not in self.model_fields_set:
            raise ValueError('there are rt settings: add desk = "rt", or desk = "builtin"')
        if self.desk == "znuny" and not self.znuny:
            raise ValueError('desk = "znuny" needs znuny.url, user, password and customer')
        if self.znuny and "desk" not in self.model_fields_set:
            raise ValueError('there are znuny settings: add desk = "znuny", or desk = "builtin"')
        if self.desk != "builtin" and not self.installation:
            raise ValueError(
                'add a key such as installation = "production". It goes into every marker, so '
                "it must differ between installations that share a ticket system, and never change"
            )
        known = [severity.casefold() for severity in self.severities]
        if len(set(known)) < len(known):
            raise ValueError("severities names one twice: list each once, the lowest first")
        if unknown := [it for it in self.priorities if it.casefold() not in known]:
            raise ValueError(f"priorities names {unknown[0]}: correct it, or add it to severities")
        if self.dashboard.grace and self.attempts == 1:
            raise ValueError("dashboard.grace needs a retry: raise retry.max_deliver")
        return self


def _alertmanager_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Keys for a dashboard, or for another source, show that one is wanted."""
    texts = {name: text for name, text in TemplateSettings() if name != "subject"}
    return {
        **alertmanager.DEFAULTS,
        "source": None if given.keys() & {"topic", "subject", "queue", "exchange"} else "http",
        "dashboard": {"enabled": bool(given.get("dashboard"))},
        "templates": {name: text + alertmanager.DETAILS for name, text in texts.items()},
    }


def _over(defaults: object, given: object) -> object:
    if isinstance(defaults, dict) and isinstance(given, dict):
        return defaults | {key: _over(defaults.get(key), value) for key, value in given.items()}
    return given
