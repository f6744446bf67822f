import base64
import subprocess
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from streamapp.errors import SetupError
from streamapp.settings.load import load, validate
from streamapp.settings.model import ConsoleSettings
from streamapp.web.console.access import LOCAL_USER, admit
from streamapp.web.console.problems import Problem
from tests.console.support import (
    JOBS,
    exported,
    failing,
    leave_dead_letters,
    until_shown,
    visitor,
    words,
)

USERS = {"users": {"ana": "pässword:1", "ben": {"password": "other"}}}
PROXY = {"user_header": "X-User", "trusted_proxies": "10.1.0.0/24, ::1"}
NAMED = {"allowed_hosts": ["https://Ops.example/"]}


def login(text):
    return {"Authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}


def verdict(settings=None, headers=None, *, bind="127.0.0.1", peer="127.0.0.1", method="GET"):
    """The user, None for a stranger, or the status of the refusal."""
    transport = Mock(get_extra_info={"peername": (peer, 1)}.get)
    pairs = [(k.strip(), v) for k, v in {"Host": "127.0.0.1:6066", **(headers or {})}.items()]
    request = make_mocked_request(method, "/console", pairs, transport=transport)
    try:
        return admit(request, validate(ConsoleSettings, settings or {}), bind)
    except Problem as problem:
        return problem.status


def test_only_loopback_needs_no_login():
    for bind in ("127.0.0.1", "127.0.0.2", "::1", "localhost"):
        assert verdict(bind=bind) == LOCAL_USER
    for bind in ("0.0.0.0", "::", "", "192.0.2.7", "worker-1"):
        assert verdict(bind=bind) is None
    assert verdict(headers={"X-Forwarded-For": "192.0.2.7"}) is None
    assert verdict(NAMED, {"Host": "ops.example"}) is None


def test_only_known_names_are_answered():
    for host in ("localhost:9000", "LOCALHOST.", "[::1]:6066"):
        assert verdict(headers={"Host": host}) == LOCAL_USER
    for host in ("other.example", "127.0.0.1.other.example", "localhost@other.example", ""):
        assert verdict(USERS | NAMED, {"Host": host, **login("ben:other")}) == 421
    assert verdict(USERS | NAMED, {"Host": "ops.example:443", **login("ben:other")}) == "ben"


def test_a_configured_login_is_always_required():
    assert verdict(USERS, login("ana:pässword:1"), bind="0.0.0.0") == "ana"
    for headers in ({}, login("ana:other"), login("ana:"), {"Authorization": "Basic é"}):
        assert verdict(USERS, headers) == 401


def test_a_user_header_counts_only_from_a_trusted_proxy():
    for peer in ("10.1.0.9", "::ffff:10.1.0.9", "::1"):
        assert verdict(PROXY, {"X-User": "cy"}, peer=peer) == "cy"
    assert verdict(PROXY, {"X-User": "cy", "X-Forwarded-For": "10.1.0.9"}, peer="10.2.0.9") == 403
    assert verdict(PROXY, {"X-User": " "}, peer="10.1.0.9") == 403
    assert verdict(PROXY, {"X-User": "cy", "X-User ": "di"}, peer="10.1.0.9") == 403
    assert verdict(PROXY | USERS, {"X-User": "cy"}) == 401


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, LOCAL_USER),
        ({"Origin": "http://127.0.0.1:6066"}, LOCAL_USER),
        ({"Origin": "https://ops.example"}, LOCAL_USER),  # through a proxy that rewrites Host
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:6066"}, 403),
        ({"Origin": "http://127.0.0.1:8080"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
    ],
)
def test_an_action_must_come_from_our_own_page(headers, expected):
    assert verdict(NAMED, headers, method="POST") == expected


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"user_header": "X-User"}, "set both or neither"),
        ({"users": {"ana": " "}}, "users.ana.password"),
        ({**PROXY, "trusted_proxies": "proxy.example"}, "expected addresses or networks"),
        ({"allowed_hosts": "*"}, "without wildcards"),
    ],
)
def test_settings_that_would_leave_it_open_are_refused(settings, complaint):
    with pytest.raises(SetupError, match=complaint):
        validate(ConsoleSettings, settings)


def test_a_password_can_come_from_a_file_named_in_a_variable(tmp_path):
    (tmp_path / "ana").write_text("from a file\r\n")
    (tmp_path / "empty.toml").touch()
    environ = {"STREAMAPP_CONSOLE__USERS__ANA__PASSWORD_FILE": str(tmp_path / "ana")}
    users = load(tmp_path / "empty.toml", environ=environ).console.users
    assert users["ana"].password.get_secret_value() == "from a file"


async def test_bound_elsewhere_by_fausts_flag_it_shows_figures_only(site, monkeypatch):
    site.configure(JOBS)
    # The console cannot vouch for this spelling, although the system reads it as 127.0.0.1.
    flag, popen = ["--web-bind", "127.1"], subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda command, **rest: popen(command + flag, **rest))
        worker = site.launch()
    await worker.ready()
    [id] = await leave_dead_letters(site, [failing(1, "confidential")])

    async with visitor(worker) as client:
        await until_shown(client, "", "Open dead letters 1")
        overview = await client.get("")
        assert "Messages and actions need a login" in words(overview)
        entry = f"dead-letters/{id}"
        pages = ["groups", "dead-letters?text=conf", entry, f"{entry}/body", f"{entry}/edit"]
        pages += ["export", "trace?message=1", "redrive", f"jobs/{'0' * 16}"]
        actions = ["redrive", "discard", "restore", f"{entry}/edit", f"jobs/{'0' * 16}/stop"]
        answers = [await client.get(it) for it in pages]
        answers += [await client.post(it, data={"reason": "no"}) for it in actions]
    assert {it.status_code for it in answers} == {403}
    assert not any("confidential" in it.text for it in (overview, *answers))
    assert len(await site.records(site.topics("jobs").dead_letters)) == 1


async def test_actions_record_the_user_and_refuse_other_sites(site):
    proxy = {"user_header": "X-User", "trusted_proxies": ["127.0.0.1"]}
    site.configure(JOBS | {"console": USERS | proxy})
    worker = await site.worker()
    [id] = await leave_dead_letters(site, [failing(1, "refused")])
    discard, reason = f"discard?id={id}", {"reason": "a test"}

    async with visitor(worker) as client:
        challenge = await client.get("")
        assert (challenge.status_code, challenge.headers["WWW-Authenticate"][:5]) == (401, "Basic")
        assert (await client.get("console.css")).status_code == 200
        assert (await client.post(discard, data=reason)).status_code == 401
    async with visitor(worker, auth=("ana", "pässword:1")) as client:
        for foreign, status in ({"Origin": "https://a.example"}, 403), ({"Host": "a.example"}, 421):
            assert (await client.post(discard, data=reason, headers=foreign)).status_code == status
        await client.get(f"{discard}&reason=a+link")
        assert len(await site.records(site.topics("jobs").dead_letters)) == 1
        assert "Discarded by ana" in words(await client.post(discard, data=reason))
    async with visitor(worker, headers={"X-User": "cy@example.org"}) as client:
        await client.post(f"restore?id={id}")
        [entry] = await exported(client)
    assert [it.get("by") for it in entry["history"]] == [None, "ana", "cy@example.org"]
    assert "pässword" not in worker.log
