"""Small parts whose behaviour is fixed for good, or easy to get subtly wrong."""

import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamapp
from streamapp import Message, records
from streamapp.records import partition_for
from streamapp.runtime.assignor import share_out
from streamapp.settings.backoff import Schedule
from tables.changelog import Checkpoint
from tables.store import LocalStore
from tests.support.waiting import eventually

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def test_importing_streamapp_loads_neither_faust_nor_settings():
    code = "import sys, streamapp; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "streamapp.pipeline" in loaded.split()
    assert not {"faust", "pydantic", "aiokafka", "streamapp.settings"} & set(loaded.split())


def test_every_public_name_exists():
    assert all(getattr(streamapp, name) is not None for name in streamapp.__all__)


def test_stored_keys_and_ids_never_change():
    assert records.done_key(("TMQ1", "é"), "o", b"\x01") == '["TMQ1","é"]01'.encode()
    assert records.done_key((), "js:S:1:2") == b'"js:S:1:2"'
    assert records.progress_key("js:S:1:2") == b"@js:S:1:2"
    assert records.dead_letter_id("orders", "js:S:1:2", 3) == "3b3453a05b26da203a64-3"
    assert (
        Message("orders", b"", "o", 0, identity=("1", "a")).idempotency_key
        == "002f38d2abe51ce76a3d6d98ba6bd10d"
    )
    assert partition_for(b"CCA1532", 256) == 174


def test_version_1_records_open_even_with_fields_from_a_later_release():
    header = b'{"v":1,"origin":"o","received":1.5,"attempt":2,"due":3.0,"later":true}'
    envelope = records.read_envelope(SimpleNamespace(headers=[("streamapp", header)]))
    assert envelope == records.Envelope(1, "o", 1.5, attempt=2, due=3.0)
    assert records.read_done(b'[1,"o",0,"T-1",false,0,-1,"later"]') == records.Done(
        1, "o", 0, "T-1"
    )
    assert records.read_progress(b"[1,0,2]") == records.Progress(1, 0, 2)


def test_an_envelope_of_a_later_version_is_not_guessed_at():
    header = b'{"v":2,"origin":"o","received":1.5}'
    with pytest.raises(ValueError, match="its version is 2"):
        records.read_envelope(SimpleNamespace(headers=[("streamapp", header)]))


@quick
@given(
    st.integers(1, 12), st.lists(st.lists(st.integers(0, 12), unique=True), min_size=1, max_size=6)
)
def test_partitions_are_shared_evenly_and_partition_0_stays_put(count, claimed):
    claims = {f"m{n}": claim for n, claim in enumerate(claimed)}
    shares = share_out(count, claims, Counter())
    assert sorted(it for share in shares.values() for it in share) == list(range(count))
    sizes = [len(share) for share in shares.values()]
    assert max(sizes) - min(sizes) <= 1
    if owner := next((member for member, claim in claims.items() if 0 in claim), None):
        assert 0 in shares[owner]


@quick
@given(st.lists(st.floats(0, 1e5), min_size=1, max_size=12), st.floats(0, 1e7))
def test_a_wait_goes_to_a_topic_that_does_not_overshoot_it(delays, wait):
    schedule = Schedule(tuple(delays), 20)
    assert len(schedule.stays) == records.RETRY_TOPICS
    assert schedule.stays[schedule.topic_for(wait)] <= max(wait, 0.2)


@pytest.mark.parametrize(("delay", "wait"), [(600, 900), (60, 100), (1, 3600), (5, 4.9)])
def test_a_wait_that_matches_no_topic_takes_few_stays(delay, wait):
    schedule, stays = Schedule((delay,), 5), 0
    while wait > 0:
        wait -= schedule.stays[schedule.topic_for(wait)]
        stays += 1
    assert stays < 20


def test_a_reopened_store_keeps_its_markers_through_a_compaction(tmp_path):
    marker = b'[1,"js:TELEGRAMS:1:1",0,null]'
    keys = [b"%d" % start for start in range(8)]
    for start, key in enumerate(keys):
        store = LocalStore(tmp_path / "store", lifetime=86400)
        store.write([(key, marker)], Checkpoint(start, key))
        store.sweep()
        assert store.get(keys[: start + 1]) == [marker] * (start + 1)
        store.close()


async def test_markers_expire_on_disk(tmp_path):
    store = LocalStore(tmp_path / "store", lifetime=1)
    store.write([(b"old", b"marker")], Checkpoint(0, b"old"))
    written = time.time()

    def gone():
        store.write([(b"new", b"marker")], Checkpoint(1, b"new"))
        store.sweep()
        return store.get([b"old"]) == [None]

    await eventually(gone)
    assert time.time() - written >= 1
    assert store.get([b"new"]) == [b"marker"]
    store.close()


def test_a_full_disk_drops_the_store_and_names_the_remedy(tmp_path):
    """A limit on file size stands in for the disk."""
    code = f"""
import os, pathlib, resource
from tables.changelog import Checkpoint
from tables.store import LocalStore
store = LocalStore(pathlib.Path({str(tmp_path)!r}) / "store", lifetime=86400)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
for offset in range(500):
    store.write([(os.urandom(20), os.urandom(1000)) for _ in range(1000)], Checkpoint(offset, b""))
"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "SetupError: the local store" in error
    assert "worker.data_dir has room" in error
    assert list(tmp_path.iterdir()) == []
