import pytest

from tests.alarms.broker import dashboard_feed
from tests.telegrams.support import Broker


@pytest.fixture
async def telegrams(site):
    """Adds the telegram pipeline to the site, and gives its NATS producer and consumer."""
    async with Broker(site) as broker:
        site.configure(
            {
                "pipelines.telegrams.subject": broker.input,
                "pipelines.telegrams.publish_subject": broker.output,
                "pipelines.telegrams.stream": site.name,
                "nats.consumer_rules.backoff": ["100ms"],
            }
        )
        yield broker
        for worker in site.workers:  # or it would create the streams again
            await worker.kill()


@pytest.fixture
async def alarms(site):
    """Adds the alarm pipeline to the site, and gives a function that publishes alarms."""
    site.configure({"pipelines.alarms.dashboard.create": True})
    async with dashboard_feed(site) as publish:
        yield publish


@pytest.fixture
def fail_once(site):
    """Makes the next insert of a telegram fail. Call it once the table exists."""
    return lambda: site.sql(
        """
        CREATE SEQUENCE inserts;
        CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('inserts') = 1 THEN RAISE 'try later'; END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER flaky BEFORE INSERT ON aviation.telegrams
            FOR EACH ROW EXECUTE FUNCTION fail_once();
        """
    )
