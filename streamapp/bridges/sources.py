"""Makes a pipeline's bridge."""

from pkgutil import resolve_name

from streamapp.bridges.base import Bridge
from streamapp.settings.plans import Plan
from streamapp.settings.sources import SOURCES


def bridge_for(plan: Plan) -> Bridge | None:
    """None for a pipeline whose producers write to its input topic themselves."""
    maker = SOURCES[plan.source].bridge
    return resolve_name(maker)(plan) if maker else None
