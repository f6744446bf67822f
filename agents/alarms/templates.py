"""Words a ticket or a comment."""

import dataclasses
import re

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agents.alarms.desks.protocol import Note
from agents.alarms.errors import TicketError
from agents.alarms.markers import without_markers
from agents.alarms.reading import Alarm
from agents.alarms.settings import TemplateSettings
from streamapp import SetupError

# The tightest limits of the common systems: Request Tracker's subject and Jira's description.
MAX_SUBJECT = 200
MAX_TEXT = 30_000

_VARIABLES = [field.name for field in dataclasses.fields(Alarm) if field.name != "starts"]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_JINJA = ImmutableSandboxedEnvironment(
    undefined=ChainableUndefined, finalize=lambda value: "" if value is None else value
)


class Templates:
    """Fills an alarm into the texts of tickets and comments."""

    def __init__(self, settings: TemplateSettings) -> None:
        self._templates = {name: _compile(name, source) for name, source in settings}

    def note(
        self, alarm: Alarm, marker: str, template: str, *, heading: str = "", preface: str = ""
    ) -> Note:
        """``heading`` goes before the subject, and ``preface`` before the text."""
        tag = f" [{marker}]"
        subject = " ".join(f"{heading} {self._render('subject', alarm)}".split())
        text = f"{preface}\n\n{self._render(template, alarm)}".strip()
        return Note(marker, _cut(subject, MAX_SUBJECT - len(tag)) + tag, _cut(text, MAX_TEXT))

    def _render(self, name: str, alarm: Alarm) -> str:
        try:
            text = self._templates[name].render(vars(alarm))
        except Exception as error:
            raise TicketError(
                f"pipelines.alarms.templates.{name} fails for alarm {alarm.id}: {error}"
            ) from None
        return without_markers(_CONTROL.sub(" ", text.replace("\r\n", "\n")))


def _compile(name: str, source: str) -> Template:
    key = f"pipelines.alarms.templates.{name}"
    try:
        template = _JINJA.from_string(source)
    except TemplateSyntaxError as error:
        raise SetupError(f"{key}, line {error.lineno}: {error.message}") from None
    if unknown := meta.find_undeclared_variables(_JINJA.parse(source)).difference(_VARIABLES):
        raise SetupError(f"{key}: {min(unknown)} is unknown; there are {', '.join(_VARIABLES)}")
    return template


def _cut(text: str, limit: int) -> str:
    """To a size in bytes: RT would cut a subject of wide characters, and its marker with it."""
    data = text.encode(errors="replace")
    return (
        data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
    )
