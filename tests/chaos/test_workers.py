import signal

from benchmarks.chaos.history import History
from benchmarks.chaos.workers import TODAY, Worker
from tests.support.waiting import eventually


async def test_a_worker_that_exits_unbidden_is_noted_with_its_last_words(tmp_path):
    config, history = tmp_path / "streamapp.toml", History({}, {})
    config.write_text("[kafka]\nno_such_key = 1\n")
    worker = Worker("worker1", TODAY, config, tmp_path, history)
    try:
        await eventually(lambda: history.exits)
    finally:
        await worker.retire(signal.SIGKILL)
    assert "no_such_key" in history.exits[0]
