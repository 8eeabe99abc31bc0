"""WebSocket, NATS, and the shipped configuration of Mosquitto."""

import asyncio
import getpass
import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from brokers import (
    HAS_MOSQUITTO,
    SHIPPED_CONFIG,
    BrokerProcess,
    collect_messages,
    count_used,
    publish_payloads,
    run_watcher,
    wait_until,
)
from feeds import get_edge_pairs, get_true_pairs, simulate_sparse_feed

from streamising.live import Broker, Producer, Watcher, tuning
from streamising.live.mqtt.embedded_broker import find_free_port
from streamising.live.mqtt.source import MqttSource

MODEL, REPORTS = simulate_sparse_feed(2500, sites=6, coupling=0.6)
BROKERS_PAGE = Path(__file__).parents[2] / "docs" / "brokers.md"


async def assert_graph_is_published(broker):
    async with (
        collect_messages(broker, "streamising/graph") as graphs,
        run_watcher(watcher := Watcher(broker, ["plant/#"], lateness=0)),
        Producer(broker, "plant/flips") as producer,
    ):
        await producer.send_many(MODEL.sites, *REPORTS)
        await wait_until(lambda: graphs and len(json.loads(graphs[-1].payload)["edges"]) == 9)
    assert watcher.input["reports"] == len(REPORTS.times)
    assert get_edge_pairs(watcher.graph.edges) == get_true_pairs(MODEL)


async def test_ws_carries_input_and_output(start_mosquitto, protocol):
    port = find_free_port()
    start_mosquitto(f"listener {port} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4")
    await assert_graph_is_published(Broker.from_url(f"ws://127.0.0.1:{port}", protocol=protocol)[0])


async def test_wss_carries_input_and_output(certificates, start_tls_listener, tmp_path):
    port = start_tls_listener("protocol websockets\nsocket_domain ipv4").port
    broker, _ = Broker.from_url(f"wss://127.0.0.1:{port}", ca_file=tmp_path / "ca.crt")
    await assert_graph_is_published(broker)


def test_websocket_urls_have_http_ports_and_a_separate_path():
    broker, topic = Broker.from_url("wss://localhost/plant/#")
    assert (broker.port, broker.websocket_path, topic) == (443, "/mqtt", "plant/#") and broker.tls
    broker, _ = Broker.from_url("ws://localhost/a", websocket_path="/ws")
    assert (broker.port, broker.websocket_path, broker.tls) == (80, "/ws", None)


@pytest.mark.skipif(not HAS_MOSQUITTO, reason="Mosquitto is not on the PATH")
async def test_the_shipped_configuration_works_in_debians_conf_d(tmp_path):
    address = Broker("127.0.0.1", find_free_port())
    (directory := tmp_path / "conf.d").mkdir()
    (directory / "a.conf").write_text(SHIPPED_CONFIG.read_text().replace("1883", str(address.port)))
    (tmp_path / "main.conf").write_text(
        f"user {getpass.getuser()}\npersistence true\npersistence_location {tmp_path}/\n"
        f"include_dir {directory}\n"
    )
    with BrokerProcess(address, "mosquitto", "-c", tmp_path / "main.conf"):
        await assert_graph_is_published(address)
    assert (tmp_path / "mosquitto.db").exists()


@pytest.fixture
def nats(tmp_path, request):
    """Runs with the documented configuration, but redelivers sooner. Yields both addresses."""
    if not shutil.which("nats-server"):
        pytest.skip("nats-server is not on the PATH")
    address, nats_port = Broker("127.0.0.1", find_free_port()), find_free_port()
    config = re.search(r"(?s)```\n(listen: .*?)```", BROKERS_PAGE.read_text("utf-8"))[1]
    config = config.replace("4222", "{nats}").replace("1883", str(address.port))
    config = config.replace("{nats}", str(nats_port)).replace("/var/lib/nats", str(tmp_path))
    ack_wait = getattr(request, "param", "10s")
    (tmp_path / "nats.conf").write_text(
        config.replace("mqtt {", f'mqtt {{ ack_wait: "{ack_wait}",')
    )
    with BrokerProcess(address, "nats-server", "-c", tmp_path / "nats.conf"):
        yield address, nats_port


async def test_nats_carries_mqtt_and_its_own_subjects(nats):
    broker, nats_port = nats
    await assert_graph_is_published(broker)
    async with run_watcher(watcher := Watcher(broker, ["hall/#"], lateness=0)):
        with socket.create_connection(("127.0.0.1", nats_port)) as client:
            client.sendall(b"CONNECT {}\r\nPUB hall.door 2\r\nON\r\nPUB hall.door 3\r\nOFF\r\n")
            await wait_until(lambda: watcher.input["flips"])
    assert list(watcher.graph.sites) == ["hall/door"]


async def test_a_nats_backlog_creates_no_flips_and_then_ends(nats, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(tuning, "BACKLOG_TIMEOUT", 3600)
    broker, options = nats[0], {"store": tmp_path / "store", "lateness": 0}
    async with run_watcher(Watcher(broker, ["door"], **options)):
        pass
    # NATS has 1,024 in flight. Under load it can skip one and redeliver it with a reused packet id,
    # so equal payloads would look like a duplicate.
    payloads = [json.dumps({"state": ("ON", "OFF")[k % 2], "n": k}) for k in range(3000)]
    await publish_payloads(broker, "door", payloads)
    async with run_watcher(watcher := Watcher(broker, ["door"], **options)), asyncio.timeout(60):
        await wait_until(lambda: count_used(watcher) == 3000)
        assert (watcher.input["untimed"], watcher.input["flips"]) == (3000, 0)
        while not watcher.input["flips"]:
            await publish_payloads(broker, "door", payloads[:2])
            await asyncio.sleep(0.05)
    assert "--no-publish" not in caplog.text


@pytest.mark.parametrize("nats", ["1s"], indirect=True)
async def test_a_late_redelivery_is_not_taken_for_a_new_event(nats, tmp_path, monkeypatch):
    broker, options = nats[0], {"store": tmp_path / "store", "lateness": 0}
    with monkeypatch.context() as patch:
        lost_messages = []
        patch.setattr(MqttSource, "_on_message", lambda *inputs: lost_messages.append(inputs[-1]))
        async with run_watcher(Watcher(broker, ["door"], **options)):
            await publish_payloads(broker, "door", ["ON", "OFF", "ON"])
            await wait_until(lambda: sum(item.topic == "door" for item in lost_messages) >= 3)
    async with run_watcher(watcher := Watcher(broker, ["door"], **options)):
        await wait_until(lambda: count_used(watcher) == 3)
    assert (watcher.input["untimed"], watcher.input["flips"]) == (3, 0)
