"""The live service against real brokers: the embedded one, and Mosquitto if it is on the PATH."""

import asyncio
import json
import os
import signal
import ssl
import subprocess
import sys
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgpack
import numpy as np
import pytest
import trustme
from brokers import (
    HAS_MOSQUITTO,
    Mosquitto,
    collect_messages,
    count_used,
    get_payloads,
    publish_payloads,
    run_watcher,
    wait_until,
)
from feeds import get_edge_pairs, get_true_pairs, run_estimator, simulate_sparse_feed

from streamising import BrokerError
from streamising.cli import main
from streamising.denoising import ErrorRates, NoisyModel
from streamising.live import Broker, Producer, Publisher, Watcher, read_store, tuning
from streamising.live.mqtt.embedded_broker import find_free_port, run_embedded_broker
from streamising.logs import write_log
from streamising.wire import plain_message

PRODUCERS = Path(__file__).parents[2] / "producers"
needs_mosquitto = pytest.mark.skipif(not HAS_MOSQUITTO, reason="Mosquitto is not on the PATH")
# Long enough for every edge to be far above the threshold, whatever the decision times.
MODEL, REPORTS = simulate_sparse_feed(2500, sites=6, coupling=0.6)
MESSAGES = [plain_message(*row) for row in zip(*REPORTS, strict=True)]
FLIP_COUNT = len(MESSAGES) - 6


@pytest.fixture(params=["embedded", "3.1.1", "5"])
async def broker(request):
    if request.param == "embedded":
        async with run_embedded_broker() as address:
            yield address
    else:
        yield replace(request.getfixturevalue("mosquitto").address, protocol=request.param)


@cache
def replay_default_feed():
    return run_estimator(*REPORTS)[0]


def assert_same_as_replay(graph, flip_count, reports=None):
    expected = run_estimator(*reports)[0] if reports else replay_default_feed()
    assert flip_count == expected.counts.flips
    couplings = {frozenset((edge.a, edge.b)): edge.coupling for edge in graph.edges}
    replayed = {frozenset((edge.a, edge.b)): edge.coupling for edge in expected.graph().edges}
    assert len(replayed) >= 9
    assert couplings == pytest.approx(replayed, abs=0.03)


def parse_latest(messages):
    return json.loads(messages[-1].payload)


@pytest.mark.parametrize("fault", ["none", "shuffled", "duplicated"])
async def test_a_feed_gives_the_same_graph_as_replay(broker, fault):
    rng, order = np.random.default_rng(0), np.arange(len(MESSAGES))
    if fault == "shuffled":
        order = np.argsort(REPORTS.times + rng.uniform(0, 1.9, len(order)))
    elif fault == "duplicated":
        copies = rng.choice(order, 300)
        order = np.r_[order, copies][np.argsort(np.r_[order, copies + rng.integers(1, 40, 300)])]
    async with run_watcher(watcher := Watcher(broker, ["plant/+"])):
        await publish_payloads(broker, "plant/flips", [MESSAGES[index] for index in order])
        await wait_until(lambda: count_used(watcher) == len(order))
    assert_same_as_replay(watcher.graph, watcher.input["flips"])


@pytest.mark.parametrize("has_model", [False, True], ids=["learned graph", "saved model"])
async def test_beliefs_cover_an_unknown_sensor_and_are_not_consumed(has_model, tmp_path):
    names = [f"hall/+/#{site}" for site in MODEL.sites]
    couplings = MODEL.coupling_matrix()[0]
    noisy_site = names[np.flatnonzero(couplings == 0)[-1]]
    model = NoisyModel(replace(MODEL, sites=names), {noisy_site: ErrorRates(0.05, 0.5)})
    # Site 0 becomes unknown. After a restart, the state of each neighbour favours on.
    states = [(names[site], bool(couplings[site] > 0)) for site in range(1, 6)]
    sessions = [
        [(2501.0, names[0], False), (2502.0, names[0], None)],
        [(time, *state) for time in (2503.0, 2510.0) for state in states]
        + [(2511.0, noisy_site, True)],
    ]
    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "streamising/beliefs/#") as received,
    ):
        for reports in sessions:
            options = {"lateness": 0.1, "store": tmp_path, "beliefs": model if has_model else True}
            async with run_watcher(watcher := Watcher(broker, ["#"], **options)):
                if reports is sessions[0]:
                    async with Producer(broker, "plant") as producer:
                        await producer.send_many(names, *REPORTS)
                await publish_payloads(broker, "plant", [plain_message(*row) for row in reports])
                end = reports[-1][0]
                await wait_until(lambda end=end: received and parse_latest(received)["time"] == end)
    beliefs = parse_latest(received)
    assert {message.topic.value for message in received} == {"streamising/beliefs"}
    assert sorted(beliefs["on"]) == sorted(watcher.graph.sites) == names
    assert names[0] in beliefs["unknown"] and 0.8 < beliefs["on"][names[0]] < 1
    assert (0 < beliefs["on"][noisy_site] < 1) == has_model
    assert watcher.input["messages"].keys() <= {"used", "redelivered"}


async def test_output_is_published_and_not_consumed(broker):
    watcher = Watcher(broker, ["#"], lateness=0.2)
    async with collect_messages(broker, "streamising/#") as received:
        async with run_watcher(watcher) as updates, Producer(broker, "plant") as producer:
            await producer.send_many(MODEL.sites, *REPORTS)
            await publish_payloads(broker, "plant", [b'{"time": 1, "site": '])
            # The last reports must be released although no more messages arrive.
            await wait_until(lambda: watcher.input["flips"] == FLIP_COUNT)
        await wait_until(lambda: received[-1].payload == b"offline")
    sent = {}
    for message in received:
        subtopic = message.topic.value.removeprefix("streamising/")
        sent.setdefault(subtopic, []).append(message.payload)
    assert sent["status"] == [b"online", b"offline"]
    numbered = list(map(json.loads, sent["updates"]))
    expected = [update.to_dict() for update in updates]
    assert [{key: update[key] for key in expected[0]} for update in numbered] == expected
    numbers = [(update["position"], update["index"]) for update in numbered]
    assert numbers == sorted(set(numbers))
    assert json.loads(sent["input"][-1])["messages"] == {"used": 1, "malformed": 1}
    async with collect_messages(broker, "streamising/graph") as retained:
        await wait_until(lambda: any(message.topic.matches("+/graph") for message in retained))
    graph = json.loads(next(m.payload for m in retained if m.topic.matches("+/graph")))
    assert (len(graph["edges"]), graph["input"]["flips"]) == (9, FLIP_COUNT)


async def test_a_large_graph_is_split_into_parts(broker):
    model, reports = simulate_sparse_feed(sites=30)
    watcher = Watcher(broker, ["in"], publisher=Publisher("out", "msgpack", max_bytes=4096))
    async with run_watcher(watcher), Producer(broker, "in") as producer:
        await producer.send_many(model.sites, *reports)
        await wait_until(lambda: count_used(watcher) == producer.batches_sent)
    async with collect_messages(broker, "out/#") as received:
        await wait_until(lambda: len(received) > 5)
        await asyncio.sleep(0.2)
    sent = {message.topic.value: message.payload for message in received}
    index = msgpack.unpackb(sent["out/graph"])
    payload = b"".join(sent[f"out/graph/{part}"] for part in range(index["parts"]))
    assert max(map(len, sent.values())) <= 4096
    assert zlib.crc32(payload) == index["crc32"]
    assert len(msgpack.unpackb(payload)["edges"]) == len(watcher.graph.edges) > 40


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
async def test_downtime_is_observed_when_the_session_resumes(mosquitto, tmp_path, protocol):
    broker = replace(mosquitto.address, protocol=protocol)
    async with run_watcher(
        watcher := Watcher(broker, ["in"], store=tmp_path / "store", lateness=0.1)
    ):
        await publish_payloads(broker, "in", MESSAGES[:300])
        await wait_until(lambda: count_used(watcher) == 300)
    await publish_payloads(broker, "in", MESSAGES[300:])
    async with run_watcher(watcher := Watcher(broker, ["in"], store=tmp_path / "store")):
        await wait_until(lambda: watcher.input["flips"] == FLIP_COUNT)
    assert "gaps" not in watcher.input
    assert_same_as_replay(watcher.graph, watcher.input["flips"])


async def test_a_backlog_without_timestamps_sets_states_and_creates_no_flips(mosquitto, tmp_path):
    broker, options = mosquitto.address, {"store": tmp_path / "store", "lateness": 0.1}
    async with run_watcher(watcher := Watcher(broker, ["door"], **options)):
        await publish_payloads(broker, "door", ["ON", "OFF"])
        await wait_until(lambda: watcher.input["flips"] == 1)
    await publish_payloads(broker, "door", ["ON", "OFF"] * 50 + ["ON"])
    async with run_watcher(watcher := Watcher(broker, ["door"], **options)):
        await wait_until(lambda: watcher.input.get("untimed") == 101)
        await asyncio.sleep(0.3)
        await publish_payloads(broker, "door", ["OFF"])
        await wait_until(lambda: count_used(watcher) == 104 and not watcher.input["held"])
    assert (watcher.input["flips"], watcher.input["gaps"]) == (2, 1)


@needs_mosquitto
async def test_it_waits_for_the_broker_and_reconnects_with_a_gap(tmp_path):
    server = Mosquitto(tmp_path)
    watcher = Watcher(server.address, ["in"])
    asyncio.get_running_loop().call_later(0.5, server.__enter__)
    try:
        async with run_watcher(watcher):
            await publish_payloads(server.address, "in", MESSAGES[:300])
            await wait_until(lambda: count_used(watcher) == 300)
            server.__exit__()
            await wait_until(lambda: not watcher.subscribed.is_set())
            server.__enter__()
            await wait_until(watcher.subscribed.is_set)
            await publish_payloads(server.address, "in", MESSAGES[400:])
            await wait_until(lambda: count_used(watcher) == len(MESSAGES) - 100)
    finally:
        server.__exit__()
    assert watcher.input["gaps"] == 1
    assert watcher.input["flips"] == FLIP_COUNT - 100 - 6


async def test_a_full_inbox_applies_backpressure_and_loses_nothing(broker, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_INBOX_BYTES", 1000)
    async with run_watcher(watcher := Watcher(broker, ["in"])):
        await publish_payloads(broker, "in", MESSAGES)
        await wait_until(lambda: count_used(watcher) == len(MESSAGES))
    assert_same_as_replay(watcher.graph, watcher.input["flips"])


async def test_twenty_kills_lose_nothing(mosquitto, tmp_path, run_watch_command):
    model, (times, sites, states) = simulate_sparse_feed(3000)
    # Rounding makes some sites flip twice at one timestamp. A redelivery must not repeat that.
    reports = times.round(1), sites, states
    messages = [plain_message(*row) for row in zip(*reports, strict=True)]
    broker, rng = mosquitto.address, np.random.default_rng(0)
    arguments = f"{mosquitto.url}/in", "--store", tmp_path / "store", "--json", "--lateness", "0.2"
    async with collect_messages(broker, "streamising/+") as received:

        def count_statuses(status):
            return get_payloads(received, "streamising/status").count(status)

        for index, chunk in enumerate(np.array_split(np.array(messages, object), 20)):
            # Every third process writes checkpoints, which keeps the later replays short.
            constants = {"MAX_REPLAY_SECONDS": 0} if index % 3 == 2 else {}
            async with run_watch_command(*arguments, **constants) as process:
                await wait_until(lambda index=index: count_statuses(b"online") > index)
                send_task = asyncio.create_task(publish_payloads(broker, "in", chunk))
                await asyncio.sleep(rng.uniform(0, 0.125))
                await process.stop(signal.SIGKILL)
                await send_task

        def is_done():
            counts = json.loads(get_payloads(received, "streamising/input")[-1])
            return counts["messages"].get("used") == len(messages) and not counts["held"]

        async with run_watch_command(*arguments) as process:
            await wait_until(is_done)
            assert await process.stop(signal.SIGTERM) == 0
    assert count_statuses(b"offline") >= 20
    result = json.loads(process.read_output())
    graph = read_store(tmp_path / "store").estimator.graph()
    assert_same_as_replay(graph, result["input"]["flips"], reports)
    by_number = {}
    for update in map(json.loads, get_payloads(received, "streamising/updates")):
        assert by_number.setdefault((update["position"], update["index"]), update) == update
    updates = by_number.values()
    confirmed = [{update["a"], update["b"]} for update in updates if update["kind"] == "confirmed"]
    assert sorted(map(sorted, confirmed)) == sorted(map(sorted, get_true_pairs(model)))


@needs_mosquitto
async def test_tls_with_a_client_certificate_and_a_password(tmp_path, run_watch_command):
    authority, port = trustme.CA(), find_free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "watcher@example.org")):
        pem = authority.issue_cert(identity).private_key_and_cert_chain_pem
        pem.write_to_path(tmp_path / f"{name}.pem")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "me", "s3cret"], check=True)
    listener = f"""password_file {tmp_path}/users
listener {port} 127.0.0.1
cafile {tmp_path}/ca.pem
certfile {tmp_path}/server.pem
keyfile {tmp_path}/server.pem
require_certificate true"""
    (tmp_path / "password").write_text("s3cret\n")
    (tmp_path / "watch.toml").write_text(f"""url = "mqtts://me@127.0.0.1:{port}/a"
topic = ["b/#"]
mqtt = 5
password-file = "password"
ca_file = "ca.pem"
cert-file = "client.pem"
rename = {{ "b/door" = "front door" }}
json = true""")
    files = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "client.pem"}
    broker, _ = Broker.from_url(f"mqtts://me@127.0.0.1:{port}", password="s3cret", **files)
    with Mosquitto(tmp_path, listener, anonymous=False):
        async with run_watch_command("--config", tmp_path / "watch.toml") as process:
            await publish_payloads(broker, "b/door", ["ON", "OFF"])
            await asyncio.sleep(0.5)
            await process.stop(signal.SIGINT)
        output, log = process.read_output(), process.read_log()
        for overrides in ({"password": "guess"}, {"tls": ssl.create_default_context()}):
            with pytest.raises(BrokerError, match=r"authorized|CERTIFICATE"):
                async with run_watcher(Watcher(replace(broker, **overrides), ["a"])):
                    pass
    assert list(json.loads(output)["fields"]) == ["front door"]
    assert "arrival time" in log
    assert "s3cret" not in f"{output}{log}{broker!r}"


async def test_dry_run_describes_topics_and_publishes_nothing(run_watch_command):
    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "streamising/#") as received,
        run_watch_command(f"mqtt://{broker}/zigbee2mqtt/#", "--dry-run") as process,
    ):
        await publish_payloads(broker, "zigbee2mqtt/plug", [b'{"state": "ON", "child_lock": true}'])
        await wait_until(lambda: process.read_output().count("\n") == 2)
        assert await process.stop(signal.SIGTERM) == 0
    assert process.read_output().splitlines() == [
        "zigbee2mqtt/plug: site 'zigbee2mqtt/plug' is on, timed by its arrival",
        "zigbee2mqtt/plug: skipped (settings) zigbee2mqtt/plug/child_lock",
    ]
    assert not received


def test_dry_run_exits_cleanly_on_sigterm_during_its_imports(mosquitto):
    program = """
import signal, sys
from streamising.cli import main
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == "numpy"
                 and signal.raise_signal(signal.SIGTERM))
sys.exit(main(sys.argv[1:]) or "the command returned")
"""
    command = sys.executable, "-c", program, "watch", f"{mosquitto.url}/#", "--dry-run"
    assert subprocess.run(command, timeout=120).returncode == 0


async def test_states_times_and_hold_from_a_config_file(tmp_path, run_watch_command):
    config = tmp_path / "watch.toml"
    config.write_text(
        'on = ["ring"]\nthreshold = { "*/power" = 50 }\ntime-field = "at"\ntime-unit = "ms"\n'
        'hold = "5s"\nhold-site = ["*/bell"]\ndebounce = "1s"\ninitial = "unknown"\n'
    )
    rows = [(0, "ring", 10), (2, "ring", 80), (2.5, "ring", 10), (20, "ring", 80)]
    messages = [
        json.dumps({"at": 1000 * time, "bell": bell, "power": power, "lux": 7}).encode()
        for time, bell, power in rows
    ]
    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "streamising/input") as received,
        run_watch_command(f"mqtt://{broker}/hall", "--config", config, "--json") as process,
    ):
        await publish_payloads(broker, "hall", messages)
        await wait_until(lambda: received and parse_latest(received)["messages"].get("used") == 4)
        await process.stop(signal.SIGTERM)
    counts = json.loads(process.read_output())["input"]
    assert [counts[key] for key in ("flips", "bounces", "merged", "waiting")] == [3, 2, 2, 0]
    assert "analog: hall/lux" in process.read_log()


async def test_history_seeds_the_service_and_the_log_producer_continues(
    tmp_path, capsys, fork_server
):
    model, (times, sites, states) = simulate_sparse_feed(2000)
    for name, mask in (("old", times < 1000), ("new", times >= 1000)):
        write_log(tmp_path / f"{name}.csv", [(times[mask], sites[mask], states[mask])], model.sites)
    assert main(["replay", f"{tmp_path}/old.csv", "--store", f"{tmp_path}/store"]) == 0
    async with (
        run_embedded_broker() as broker,
        run_watcher(watcher := Watcher(broker, ["in"], store=tmp_path / "store", lateness=0.1)),
    ):
        assert len(watcher.graph.edges) >= 16
        arguments = PRODUCERS / "replay_log.py", tmp_path / "new.csv", f"mqtt://{broker}/in"
        async with fork_server.run_command(tmp_path, *arguments, "--speed", "5000") as producer:
            assert await producer.wait() == 0
        await wait_until(lambda: watcher.input["reports"] == len(times))
    capsys.readouterr()
    assert main(["replay", f"{tmp_path}/store", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (len(result["edges"]), result["input"]["flips"]) == (18, len(times) - 2 * 12)


async def test_the_simulating_and_the_sensor_producer(tmp_path, fork_server):
    async with run_embedded_broker() as broker:
        url = f"mqtt://{broker}/in"
        arguments = "--sites", "8", "--speed", "1e4", "--duration", "2000"
        async with (
            run_watcher(watcher := Watcher(broker, ["in"], lateness=0.1)),
            fork_server.run_command(tmp_path, PRODUCERS / "simulated_system.py", url, *arguments),
        ):
            await wait_until(lambda: len(get_edge_pairs(watcher.graph.edges)) == 12)
        async with (
            run_watcher(watcher := Watcher(broker, ["in"], lateness=0.1)),
            fork_server.run_command(tmp_path, PRODUCERS / "own_sensor.py", url, "flag"),
        ):
            await wait_until(lambda: count_used(watcher))
            (tmp_path / "flag").touch()
            await wait_until(lambda: watcher.input["flips"])
    assert watcher.graph.sites["flag"].flips == 1


def test_the_demo_tells_the_story_of_the_plant_and_confirms_no_false_link(capsys):
    assert main(["demo", "--seconds", "0.5", "--no-web"]) == 0
    output = capsys.readouterr().out
    story = [
        "arrow confirmed: tank/valve",
        "TRUTH: tank/valve",
        "changed: tank/valve now follows tank/pump",
        "TRUTH: line/exit_sensor",
        "anomaly: line/exit_sensor has seemed stuck",
        "Likely root: alarm/cooling_trip",
        "links are confirmed, and 0 false links at any time",
    ]
    positions = [output.index(text) for text in story]
    assert positions == sorted(positions)
    assert len({line.split()[1] for line in output.splitlines() if "arrow confirmed" in line}) > 2


def test_the_demo_terminates_and_finds_the_true_edges(capsys):
    assert main(["demo", "--seconds", "1", "--sites", "16"]) == 0
    output = capsys.readouterr().out
    assert output.index("confirmed: ") < output.index("Confirmed 24 of 24 true edges, and 0 false")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("http://127.0.0.1/a", "Write it as mqtt://"),
        ("mqtt://127.0.0.1:port/a", "cannot be parsed"),
        ("mqtt://me:s3cret@127.0.0.1/a", "STREAMISING_PASSWORD"),
        ("mqtt://me@127.0.0.1/a --password s3cret", "STREAMISING_PASSWORD"),
        ("mqtt://127.0.0.1", "A topic is required"),
        ("mqtt://127.0.0.1/a/#/b", "whole level"),
        ("mqtt://127.0.0.1/a --publish x/#", "no + or #"),
        (f"mqtts://127.0.0.1/a --ca-file {os.devnull}", "PEM"),
        ("mqtt://127.0.0.1/a --ws-path /mqtt", "only with WebSocket"),
        ("ws://127.0.0.1/a --ws-path mqtt", "must begin with /"),
        ("mqtt://127.0.0.1/a --no-publish --home-assistant", "needs to publish"),
        ("--config watch.toml", "'lateless' is not a setting"),
    ],
)
def test_invalid_options_fail_before_connecting(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("watch.toml").write_text("lateless = 5")
    assert main(["watch", *arguments.split()]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "s3cret" not in error


async def test_home_assistant_beliefs_and_exports_from_the_command(tmp_path, run_watch_command):
    names = ["<img src=x>", "=1+1", 'say "a,b"', "a\nb", "+/#", "fan"]
    arguments = "--home-assistant", "--beliefs", "--export", tmp_path / "graph.csv", "--json"
    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "#") as received,
        run_watch_command(f"mqtt://{broker}/#", *arguments) as process,
    ):

        def get_latest():
            return {message.topic.value: message.payload for message in received}

        async with Producer(broker, "plant") as producer:
            await producer.send_many(names, *REPORTS)
        summary = "streamising/summary"
        await wait_until(lambda: json.loads(get_latest().get(summary, "{}")).get("edges"))
        await wait_until(lambda: "streamising/beliefs" in get_latest())
        await process.stop(signal.SIGTERM)
    graph = json.loads(process.read_output())
    assert sum(topic.startswith("homeassistant/") for topic in get_latest()) == 5
    assert sorted(json.loads(get_latest()["streamising/beliefs"])["on"]) == sorted(names)
    assert graph["input"]["messages"]["used"] == 1
    exported = (tmp_path / "graph.csv").read_text("utf-8-sig")
    assert "'=1+1" in exported and exported.count("\nedge,") >= len(graph["edges"]) >= 9
