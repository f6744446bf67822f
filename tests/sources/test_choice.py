"""Which source a section chooses, and which keys stay a team's own."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from streamapp import PipelineSettings, SetupError
from streamapp.bridges.sources import bridge_for
from streamapp.settings.load import validate
from streamapp.settings.model import Settings
from streamapp.settings.plans import load_plan
from tests.sources.pipelines import feed


class Own(PipelineSettings):
    topic: str = "theirs"
    start: int = 0
    token: str = ""


class OwnFile(PipelineSettings):
    token_file: Path


@pytest.fixture
def plan(monkeypatch):
    def load(model=PipelineSettings, **section):
        monkeypatch.setitem(sys.modules, "team", SimpleNamespace(feed=feed, Settings=model))
        settings = validate(Settings, {"pipelines": {"feed": {"module": "team", **section}}})
        return load_plan(settings, "feed")

    return load


def test_the_keys_choose_the_source(plan):
    assert plan(topic="a", ordering="strict").source == "topic"
    assert plan(source="http", token="a").source == "http"
    assert plan(source="http", token="a").settings.ingress.is_loopback
    assert bridge_for(plan(token="a")) is None
    assert bridge_for(plan(source="kafka", topic="a")) is None


def test_a_team_s_own_keys_stay_theirs(plan):
    own = plan(Own, topic="a", start=3, token="b")
    assert (own.source, own.options.topic, own.options.start) == ("kafka", "a", 3)
    assert plan(OwnFile, token_file="absent").options.token_file == Path("absent")
    with pytest.raises(SetupError, match="Settings has that name: rename it there"):
        plan(Own, source="http", token="b")


def test_a_team_s_own_methods_and_properties_stay_theirs(plan):
    class Computed(PipelineSettings):
        @property
        def topic(self):
            return "computed"

        def start(self):
            return "called"

    own = plan(Computed)
    assert (own.source, own.options.topic, own.options.start()) == ("kafka", "computed", "called")


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ({"source": "http"}, "pipelines.feed.token is required"),
        ({"source": "topic"}, "pipelines.feed.topic is required"),
        ({"source": "smtp"}, "'topic', 'nats', 'rabbitmq', 'http' or 'kafka'"),
        ({"topic": "a b"}, "Kafka does not take as a name"),
        ({"topic": "a", "start": "now"}, "'earliest' or 'latest'"),
        ({"topic": "streamapp.feed.in"}, "consume what it writes itself"),
        ({"ordering": "strict"}, "no key to order by"),
    ],
)
def test_mistakes(plan, section, error):
    with pytest.raises(SetupError, match=error):
        bridge_for(plan(**section))
