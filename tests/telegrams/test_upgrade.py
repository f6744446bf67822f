# ruff: noqa: F811, RUF001
"""What the first release stored is found again, though it is now read differently."""

import json
from datetime import UTC, datetime

import pytest

from agents.telegrams.reading import GAP, fingerprint, parse, split
from tests.releases.conftest import release  # noqa: F401
from tests.support.waiting import until_equal
from tests.telegrams.support import NOW, Broker

after_the_first_release = pytest.mark.parametrize("release", ["de1fc9f"], indirect=True)

TIME = f"{NOW:%d%H%M}"
ROWS = "SELECT uuid::text, received_at FROM aviation.telegrams ORDER BY 1"

ARR = "(ARR-CXA8101-ZSAM-ZBTJ0912)"
ITEMS = "Q) KZBW/QMXLC/IV/M/A/000/999\nA) KBTV\nE) TWY C CLSD"
BULLETIN = f"SACI31 ZBBB {TIME}\nMETAR ZBTJ {TIME}Z 27004MPS 9999 VV/// Q1018="
REPORT = f"ZBAA {TIME}Z 27004MPS 9999 Q1018="
ADDRESSED = f"GG ZBTJYMYX\n{TIME} ZBBBYMYX\n"
CYRILLIC = f"ЗЦЗЦ НОА%d {TIME}\nФФ УНООЗТЗЬ\n{TIME} УННТЗПЗЬ\n%s\nНННН\n"

# These keep their identity, content hash and place in their message.
SAME_IDS = [
    f"042\n{BULLETIN}",
    f"SACI ZBBB {TIME} RRA\n{REPORT}\n{REPORT.replace('ZBAA', 'ZBSJ')}",
]
SAME_WITHOUT_IDENTITY = [
    f"03/114 NOTAMN\n{ITEMS}\n03/115 NOTAMN\n{ITEMS}\n{ARR}",
    f"{ADDRESSED}ZBHH {TIME}Z 6000 BR Q1018=",
]
# These get another identity: from their envelope, or from a category that is now known.
NEW_IDS = [
    CYRILLIC % (417, ARR) + CYRILLIC % (418, f"METAR ZSPD {TIME}Z 27004MPS 9999 Q1018="),
    f"SPCI ZBBB {TIME}\n{REPORT.replace('ZBAA', 'ZSSS')}",
    f"ZCZC KLA0417 {TIME}\n{ADDRESSED}!BTV 03/114 BTV TWY C CLSD 2503210100-PERM\nNNNN",
]


@pytest.mark.parametrize(
    ("lead", "text"),
    [("042 \r\r\n", BULLETIN), (f"SACI ZBBB {TIME}\n", REPORT), ("03/114 NOTAMN\n", ITEMS)],
    ids=["sequence number", "heading", "NOTAM number"],
)
def test_a_lead_keeps_its_place_among_the_parts_and_stays_out_of_the_hash(lead, text):
    gap, whole, following = split(f"{lead}{text}\n{ARR}".encode())
    assert (gap is GAP, whole.decode(), following.decode()) == (True, lead + text, ARR)
    now = datetime.now(UTC)
    assert fingerprint(parse(whole, now)) == fingerprint(parse(text.encode(), now))


async def handled(worker, count):
    await until_equal(lambda: worker.metric("streamapp_messages_total"), count)


async def replay(site):
    result = await site.cli("replay", "telegrams", "--from", "start", "--json")
    return json.loads(result.stdout)


@after_the_first_release
async def test_a_repeat_and_a_replay_find_the_old_rows(site, release):
    def parts(texts):
        return sum(len(split(text.encode())) for text in texts)

    everything, repeats = SAME_IDS + SAME_WITHOUT_IDENTITY + NEW_IDS, SAME_IDS + NEW_IDS
    async with Broker(site) as broker:
        section = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
        site.configure({"pipelines.telegrams": section | {"key_fields": ["category"]}})
        old = await site.worker(PYTHONPATH=str(release))
        await broker.send(*map(str.encode, everything))
        await handled(old, 17)
        await until_equal(lambda: site.count("aviation.telegrams_raw"), 7)
        assert await old.stop() == 0
        rows, refused = await site.sql(ROWS), await site.dead_letters("telegrams")
        assert (len(rows), len(refused)) == (10, 7)

        # An offset reset, and then a repeat of each telegram that has an identity
        await site.rewind()
        new = await site.worker()
        await handled(new, parts(everything))
        await broker.send(*map(str.encode, repeats))
        await handled(new, parts(everything + repeats))
        assert await site.sql(ROWS) == rows
        assert await site.dead_letters("telegrams") == refused
        published = {document["uuid"] for _, document in await broker.published()}
        assert published == {uuid for uuid, _ in rows}

        report = await replay(site)
        assert (report["restored"], report["failed"], await site.sql(ROWS)) == (0, 0, rows)

        # The same text under another Cyrillic heading is another telegram
        await broker.send((CYRILLIC % (419, ARR)).encode())
        await until_equal(lambda: site.count("aviation.telegrams"), len(rows) + 1)


@after_the_first_release
async def test_a_replay_puts_back_the_old_rows(site, release):
    async with Broker(site) as broker:
        section = {"subject": broker.input, "publish_subject": broker.output, "stream": site.name}
        site.configure({"pipelines.telegrams": section})
        old = await site.worker(PYTHONPATH=str(release))
        await broker.send(*map(str.encode, SAME_IDS + SAME_WITHOUT_IDENTITY))
        await handled(old, 9)
        assert await old.stop() == 0

    rows = await site.sql(ROWS)
    await site.sql("TRUNCATE aviation.telegrams, aviation.streamapp_keys;")
    assert ((await replay(site))["restored"], await site.sql(ROWS)) == (6, rows)
    assert "in aviation.telegrams" in (await site.cli("trace", f"ZBTJ-{NOW:%Y%m%d%H%M}00")).stdout
