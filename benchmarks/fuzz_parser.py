"""Coverage-guided fuzzing of the telegram reader. Needs ``pip install atheris``.

    python benchmarks/fuzz_parser.py DIRECTORY -max_total_time=180

The directory is seeded with sample telegrams, and keeps the inputs that reached new code.
Other arguments go to libFuzzer. Add what it finds to tests/telegrams/reading/test_any_bytes.py.
"""

import io
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agents"]):
    from agents.telegrams import reading, samples

NOW = datetime(2025, 1, 31, 23, 50, tzinfo=UTC)
SEEDS = [
    *(samples.telegram(number, when=NOW) for number in range(60)),
    b"\x01ABC001 312350\r\nSS ZBAAZQZX\r\n312350 ZSPDZQZX\x07\r\n\x02(RCF-B1-1231 121.3)\x0b\x03",
    b"ZCZC AB1 312350\nQU PEKUDCA\n.\nQK TSNUOCA\n.SHAUOMU 312350\nBEGIN PART 01\n(LAM)\nNNNN",
    b"FF ZBAAZQZX\nAD ZSPDZQZX\n(ALR-ALERFA/ZBAAZQZX/A-B-B123-VG-C172/L-S/C-ZBTJ0100-N0100VFR DCT"
    b"-ZBAA0100-0-E/0300 P/2-OWNER ZBTJZTZX 0110 118.1 CG 0109)(ARR-B123-ZBTJ-ZBAA-ZZZZ0200 FARM)",
    b"SACI31 ZBBB 312330 RRA\nMETAR ZBAA NIL=\nZBTJ 312330Z VRB01G105KT 1 1/2SM R16/0600N A2992=",
    b"TAF AMD KBOS 312330Z 0100/0206 P6SM TX10/0118Z FM011200 VV002 PROB30 TEMPO 0112/0114 RMK A=",
    b"GG ZBAAYNYX\n312350 ZBBBYNYX\n(A1/25 NOTAMR A9/24\nQ)ZBPE/QMRLC\nA)ZBAA E)CLSD)\nSVC QTA",
    b"03/114 NOTAMN\nQ) ZBW/QMXLC\nA) KBTV PART 1 OF 2\nE) (CLASS G) F) SFC G) FL100\nSOURCE: KDZZ",
    b"!BTV 03/114 BTV TWY CLSD 2501310100-PERM\n042\nFTUK EGRR 312300\nTAF EGXW 010018 TEMPO 1216=",
    "ЗЦЗЦ ПЛД417 312350\nФФ УНЛЛЗФЗЬ\n312350 УУЛЛЗДЗЬ\n(LAM)\nНННН".encode(),  # noqa: RUF001
]


def check(body: bytes) -> None:
    reading.order_key(body)
    assert all(piece in body for piece in reading.split(body))
    items = reading.read(body, NOW)
    assert items
    for item in items:
        assert "\0" not in item.content
        if isinstance(item, reading.Telegram):
            assert item.category in reading.CATEGORIES
            json.dumps(item.body_data, allow_nan=False, ensure_ascii=False).encode()
            reading.fingerprint(item)
    numbers = [number for number, _ in reading.split_log(io.BytesIO(body))]
    assert numbers == sorted(numbers)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (directory / f"seed-{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, "-timeout=2", f"-artifact_prefix={directory}/"], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
