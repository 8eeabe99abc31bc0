"""The server's access checks and endpoints, the recorder, and the commands that start a server."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import pytest
from brokers import run_watcher, wait_until
from prometheus_client.parser import text_string_to_metric_families

from streamising import Edge, Estimator, OutOfOrderError
from streamising.cli import main
from streamising.ingest.validation import CodedSites
from streamising.live import Producer, Watcher, read_store
from streamising.live.mqtt.embedded_broker import run_embedded_broker
from streamising.model import from_edges, save_model, simulate
from streamising.results.arrow import Arrow
from streamising.results.check import Check
from streamising.web import broadcast, tuning
from streamising.web.document import build_view
from streamising.web.encoding import encode_document
from streamising.web.history import LinkHistory
from streamising.web.history_file import HistoryFile
from streamising.web.recorder import RecordedEstimator, Recorder
from streamising.web.server import run_server

PLANT = from_edges([("pump", "valve", 0.8), ("valve", "fan", -0.4)])
TOKEN = "a-token-of-16-chars"


@pytest.fixture
def recorder():
    estimator, recorder = Estimator(), Recorder("plant")
    times, codes, states = simulate(PLANT, 2000)
    estimator.observe_many(times, CodedSites(PLANT.sites, codes), states)
    estimator.observe(2001.0, "fan", None)
    estimator.flush()
    recorder.record_sample(estimator, asdict(estimator.counts) | {"late": 500})
    recorder.mark_finished()
    return recorder


@pytest.fixture
async def client():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_model("plant.json", PLANT)
    assert main(["simulate", "log.csv", "--model", "plant.json", "--duration", "2000"]) == 0
    capsys.readouterr()
    return Path("log.csv")


def read_report_document():
    embedded = re.search('application/json">(.*?)</script>', Path("report.html").read_text("utf-8"))
    return json.loads(embedded[1])


async def get_status(client, url, method="GET", **headers):
    async with client.request(method, url, headers=headers, allow_redirects=False) as response:
        return response.status


async def test_the_server_is_read_only_and_rejects_other_hosts_and_origins(recorder, client):
    with run_server(recorder, names=["plant.example"]) as url:
        assert url.startswith("http://127.0.0.1:")
        async with client.get(url) as response:
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        for host in ("localhost:1", "[::1]:80", "Plant.Example"):
            assert await get_status(client, url, Host=host) == 200
        for host in ("other.example", "localhost.other.example", "192.0.2.1", "["):
            assert await get_status(client, f"{url}metrics", Host=host) in (400, 403)
        assert await get_status(client, url, "POST") == 405
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await client.ws_connect(f"{url}live", origin="http://other.example")


async def test_off_loopback_every_path_requires_the_token(recorder, client, caplog):
    caplog.set_level("DEBUG")
    with run_server(recorder, "0.0.0.0") as address:
        token = urlsplit(address).query.removeprefix("token=")
        url = f"http://127.0.0.1:{urlsplit(address).port}/"
        for path in (
            "",
            "?token=",
            "?token=é",
            "live",
            "metrics",
            "healthz",
            "evidence/0-1",
            "incidents",
        ):
            assert await get_status(client, url + path) == 401
        assert await get_status(client, f"{url}metrics", Authorization=f"Bearer {token}x") == 401
        assert await get_status(client, f"{url}metrics", Authorization=f"Bearer {token}") == 200
        assert await get_status(client, f"{url}?token={token}") == 303
    assert len(token) >= 32 and token not in caplog.text
    with run_server(recorder, "0.0.0.0", token=TOKEN) as address:
        assert TOKEN not in address


async def test_health_follows_the_broker_and_metrics_can_be_parsed(client):
    recorder = Recorder("plant")
    with run_server(recorder) as url:
        async with run_embedded_broker() as broker:
            recorder.attach_watcher(watcher := Watcher(broker, ["plant"]))
            assert await get_status(client, f"{url}healthz") == 503
            async with run_watcher(watcher):
                assert await get_status(client, f"{url}healthz") == 200
                async with client.get(f"{url}metrics") as response:
                    families = text_string_to_metric_families(await response.text())
                assert "streamising_input_flips" in {family.name for family in families}
        async with client.get(f"{url}healthz") as response:
            assert (response.status, (await response.json())["phase"]) == (503, "no broker")


async def test_clients_share_views_and_a_stalled_one_gets_the_latest(recorder, client, monkeypatch):
    built_alphas = []

    def build_fake_view(_, sample):
        built_alphas.append(sample.alpha)
        return {"alpha": sample.alpha, "sites": [], "links": [], "latentCauses": []}

    async def receive_view(page):
        while True:
            await page.send_str("next")
            if view := json.loads(await page.receive_bytes()).get("view"):
                return view["alpha"]

    monkeypatch.setattr(broadcast, "build_view", build_fake_view)
    with run_server(recorder) as url:
        stalled, *pages = [await client.ws_connect(f"{url}live") for _ in range(10)]
        assert await asyncio.gather(*map(receive_view, [stalled, *pages])) == [0.05] * 10
        for alpha in (0.1, 0.2, 0.3):
            recorder.latest = replace(recorder.latest, alpha=alpha)
            assert await asyncio.gather(*map(receive_view, pages)) == [alpha] * 9
        assert await receive_view(stalled) == 0.3
    assert built_alphas == [0.05, 0.1, 0.2, 0.3]


@pytest.mark.parametrize("max_rows", [10**6, 40])
def test_history_is_bounded_and_still_spans_the_run(recorder, monkeypatch, max_rows):
    monkeypatch.setattr(tuning, "MAX_HISTORY_ROWS", max_rows)
    history, graph = LinkHistory(), replace(recorder.latest.graph, arrows=())
    for flip_count in range(1001):
        history = history.with_decision(replace(graph, time=float(flip_count)), flip_count)
    times = [snapshot["seconds"] for snapshot in history.to_document()["snapshots"]]
    assert len(times) == min(tuning.MAX_SNAPSHOTS, max_rows // len(graph.likely))
    assert (times[0], times[-1]) == (0, 1000) and max(np.diff(times)) < 3000 / len(times)


def test_the_view_reports_unknown_sites_and_losses(recorder):
    view = build_view("plant", recorder.latest)
    problems = [note["problem"] for note in view["health"] if note["problem"]]
    assert problems == ["1 of 3 sites unknown", "500 dropped"]
    assert [site["name"] for site in view["sites"] if site["state"] == "unknown"] == ["fan"]


@pytest.mark.parametrize(
    ("has_edge", "evidence", "is_asymmetric", "directions"),
    [(True, 12, False, 0), (True, 12, True, 1), (True, 90, False, 1), (False, 12, False, 1)],
)
def test_when_one_arrow_sets_a_direction(recorder, has_edge, evidence, is_asymmetric, directions):
    graph = replace(
        recorder.latest.graph,
        likely=(Edge("pump", "valve", 0.3, 0.2, 0.4, 20, True),) * has_edge,
        arrows=(Arrow("valve", "pump", True, evidence, 3, 2, 4),),
        checks=(Check("not_reversible", ("pump", "valve"), "", ""),) * is_asymmetric,
    )
    view = build_view("plant", replace(recorder.latest, graph=graph))
    [link] = view["links"]
    assert (link["directionCount"], link["sign"]) == (directions, 1)
    assert view["sites"][link["a"]]["name"] == ("valve" if directions else "pump")


def test_lag_is_that_of_the_last_report_and_does_not_grow_while_idle(monkeypatch):
    estimator, recorder, now = Estimator(), Recorder("plant"), time.time()
    recorder.record_sample(estimator, asdict(estimator.counts))
    estimator.observe(now - 30, "pump", True)
    for delay in (0, 600):
        monkeypatch.setattr(time, "time", lambda delay=delay: now + delay)
        recorder.record_sample(estimator, asdict(estimator.counts))
        assert recorder.lag == pytest.approx(30)


def test_an_error_has_the_report_index_within_the_whole_batch():
    times, sites = np.arange(1000.0), CodedSites(["pump"], np.zeros(1000, int))
    times[700] = 0
    with pytest.raises(OutOfOrderError) as error_info:
        RecordedEstimator(Recorder("")).observe_many(times, sites, np.arange(1000) % 2)
    assert error_info.value.index == 700


def test_a_report_changes_no_output(log, capsys):
    assert main(["replay", "log.csv", "--json"]) == 0
    expected = capsys.readouterr().out
    assert main(["replay", "log.csv", "--json", "--html", "report.html"]) == 0
    assert capsys.readouterr().out == expected
    assert "connect-src 'none'" in Path("report.html").read_text("utf-8")


def test_a_report_has_no_signs_if_the_log_has_no_states(log):
    rows = [line.rsplit(",", 1)[0] for line in log.read_text().splitlines()]
    log.write_text("\n".join([rows[0], *rows[4:]]))
    assert main(["replay", "log.csv", "--toggles", "--html", "report.html"]) == 0
    view = read_report_document()["view"]
    assert [link["sign"] for link in view["links"] if link["confirmed"]] == [0, 0]
    assert {site["state"] for site in view["sites"]} == {None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay log.csv --html log.csv", "would overwrite the log"),
        ("replay log.csv --truth plant.json --html plant.json", "overwrite the true model"),
        ("replay log.csv --updates out --html out", "would overwrite the updates"),
        ("replay . --html log.csv", "inside the log"),
        ("replay log.csv --html none/report.html", "no directory none"),
        ("diff plant.json log.csv --html log.csv", "would overwrite the log"),
        ("replay log.csv --web-token-file plant.json", "16 or more"),
        ("replay log.csv --web-address {listener}", "is in use"),
    ],
)
def test_invalid_options_are_rejected(log, capsys, arguments, message):
    before = log.read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(arguments.format(listener=listener.getsockname()[1]).split()) == 1
    assert message in capsys.readouterr().err and log.read_bytes() == before


def test_the_demo_finds_a_free_port(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert main(["demo", "--seconds", "0.1", "--duration", "100", "--web-address", port]) == 0
    assert re.search(r"page is at http://127.0.0.1:(\d+)/", capsys.readouterr().err)[1] != port


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
@pytest.mark.parametrize(
    ("command", "ready_text"), [("replay", b"Ctrl-C"), ("watch", b"Subscribed")]
)
async def test_commands_serve_until_stopped_and_print_only_json(log, client, command, ready_text):
    async with run_embedded_broker() as broker:
        source = str(log) if command == "replay" else f"mqtt://{broker}/plant"
        arguments = ["-m", "streamising", command, source, "--json", "--web-address", "0"]
        process = await asyncio.create_subprocess_exec(
            sys.executable, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        try:
            stderr = await process.stderr.readuntil(ready_text)
            url = re.search(r"http://\S+", stderr.decode())[0]
            assert await get_status(client, f"{url}healthz") == 200
        finally:
            process.send_signal(signal.SIGTERM)
            output, _ = await process.communicate()
    assert process.returncode == 0 and "edges" in json.loads(output)


async def test_watch_continues_the_history_of_a_seeded_store(log):
    assert main(["replay", "log.csv", "--store", "state", "--html", "report.html"]) == 0
    history_file, estimator = HistoryFile(Path("state")), read_store("state").estimator
    seeded_count = len(history_file.read_history(estimator)[0].snapshots)
    recorder = Recorder("plant", None, history_file)
    async with run_embedded_broker() as broker:
        recorder.attach_watcher(watcher := Watcher(broker, ["plant"], store="state"))
        async with run_watcher(watcher), Producer(broker, "plant") as producer:
            await producer.send_many(PLANT.sites, *simulate(PLANT, 100))
            await wait_until(lambda: watcher.input["runs"] == 2)
    recorder.save_history(history_file)
    assert main(["replay", "state", "--html", "report.html"]) == 0
    document = read_report_document()
    assert len(document["evidence"]["snapshots"]) > seeded_count > 5
    assert [run["number"] for run in document["incidents"]["runs"]] == [1, 2]


def test_a_plain_replay_loads_no_server(log):
    program = (
        "import sys; from streamising.cli import main; main(['replay', 'log.csv']); "
        "print({'aiohttp', 'streamising.web'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")


def test_control_characters_in_names_are_escaped():
    safe_name = 'K\u00fcche \U0001f525 "a" \\n \\u202e'
    payload = encode_document({"names": ["a\u202eb", "a\nb\x1b", safe_name]})
    assert json.loads(payload)["names"] == [r"a\u202eb", r"a\nb\x1b", safe_name]
