"""The only engine file that names the pipelines which ship with streamapp.

It names their modules as text, so that none is imported before it is needed.
"""

PIPELINES = {"telegrams": "agents.telegrams.pipeline", "alarms": "agents.alarms.pipeline"}
"""Their sections in the settings need no ``module``."""

COMMANDS = {"parse": ("agents.telegrams.commands", "Print each telegram in a file as JSON.")}

FOREIGN_SETTINGS = "agents.telegrams.caatsm"
"""Translates the settings of the service that a shipped pipeline replaces."""

LOCAL_SETTINGS = {
    "dlq": {"enabled": True, "subject": "caatsm.dlq"},
    "pipelines": {
        "telegrams": {"subject": "telegram.serial", "publish_subject": "telegram.json"},
        "alarms": {
            "exchange": "dashboard.notifications",
            "queue": "streamapp.alarms",
            "dashboard": {"create": True},
        },
    },
}
"""What runs them on the local stack."""
