"""The section ``[pipelines.telegrams]``."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from agents.telegrams.reading import CATEGORIES
from streamapp import Duration, PipelineSettings, Section

PAIR = ("message_id", "date_time")
KEY_FIELDS = (
    "category",
    "originator",
    "originator_date_time",
    "primary_address",
    "priority_indicator",
)


class Aftn(Section):
    validation_enabled: bool = False
    """Treat a malformed priority, address or time in an envelope as poison."""
    message_gap_threshold: Annotated[Duration, Field(gt=0)] = 120.0
    """The silence after which `caatsm_consumer_healthy` is 0."""


class Settings(PipelineSettings):
    publish_subject: Annotated[str, Field(pattern=r"^[^\s*>.]+(\.[^\s*>.]+)*$")] = "telegram.json"
    """Where each telegram's JSON goes."""
    publish_stream: str | None = None
    """Its stream. Default: the one that holds the subject, or a new one."""
    publish_categories: list[str] | None = None
    """Publish only these, such as `["ARR", "DEP"]`; `""` is free text. All are stored."""
    key_fields: list[str] = Field(default=[])
    """Further fields of the identity, such as `originator` and `category`."""
    on_conflict: Literal["dead_letter", "skip"] = "dead_letter"
    """What becomes of a telegram with a stored one's identity and other content."""
    aftn: Aftn = Aftn()

    @field_validator("publish_categories", "key_fields", mode="before")
    @classmethod
    def _from_a_variable(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        items = (item.strip() for item in value.strip("[] ").split(","))
        return [item.strip("\"'") for item in items if item]

    @field_validator("publish_categories")
    @classmethod
    def _known_categories(cls, names: list[str] | None) -> list[str] | None:
        if names is None:
            return None
        return _among([name.upper() for name in names], sorted(CATEGORIES))

    @field_validator("key_fields")
    @classmethod
    def _known_fields(cls, names: list[str]) -> list[str]:
        """Sorted, so that their order in the file is no part of the identity."""
        return _among(sorted({name.lower() for name in names} - {*PAIR}), list(KEY_FIELDS))


def _among(names: list[str], known: list[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is unknown: choose from {', '.join(map(repr, known))}")
    return names
