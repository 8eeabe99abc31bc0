"""A broker's responses queue behind a backlog, which must not look like a lost connection."""

import asyncio
import threading
from dataclasses import replace

import pytest
from broker_proxy import SUBSCRIBE, BrokerProxy
from brokers import HAS_MOSQUITTO, Mosquitto, publish_payloads, run_watcher, wait_until
from feeds import simulate_sparse_feed

from streamising.live import Producer, Watcher, tuning
from streamising.live.mqtt.source import MqttSource
from streamising.live.storage.journal import Journal
from streamising.wire.decoder import Message

pytestmark = pytest.mark.skipif(not HAS_MOSQUITTO, reason="Mosquitto is not on the PATH")


@pytest.fixture(params=["3.1.1", "5"])
def broker(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_INBOX_BYTES", 1000)
    with Mosquitto(tmp_path) as server:
        yield replace(server.address, protocol=request.param)


async def test_a_slow_backlog_keeps_its_connection(broker, monkeypatch, caplog):
    async def disconnect(_):
        pass

    await MqttSource(broker, ["plant/#"], "slow").run(disconnect)
    payloads = [b"%d" % number * 1000 for number in range(40)]
    await publish_payloads(broker, "plant/a", payloads)
    monkeypatch.setattr(tuning, "RESPONSE_TIMEOUT", 0.5)
    source, received = MqttSource(broker, ["plant/#"], "slow"), []
    task = asyncio.create_task(source.run(lambda _: asyncio.Event().wait()))
    try:
        async with asyncio.timeout(20):
            while not source.subscribed.is_set() or len(received) < len(payloads):
                await asyncio.sleep(0.7 if len(received) == 1 else 0.04)
                delivery = await source.receive_delivery(0.1)
                delivery.acknowledge()
                messages = [item for item in delivery.items if isinstance(item, Message)]
                received += [message.payload for message in messages if message.topic == "plant/a"]
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert "No connection" not in caplog.text
    assert received == payloads


async def test_a_broker_that_never_responds_is_retried(broker, monkeypatch, caplog):
    monkeypatch.setattr(tuning, "RESPONSE_TIMEOUT", 0.2)
    async with BrokerProxy(broker, ignored_types={SUBSCRIBE}) as proxy:
        task = asyncio.create_task(MqttSource(proxy.address, ["in"]).run(None))
        try:
            await wait_until(lambda: proxy.connection_count > 1)
        finally:
            task.cancel()
            await asyncio.wait([task])
    assert "does not respond" in caplog.text


async def test_a_marker_inside_a_burst_does_not_end_the_backlog(broker, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_INBOX_BYTES", 1 << 24)
    monkeypatch.setattr(tuning, "BACKLOG_POLL_INTERVAL", 0.005)
    source = MqttSource(broker, ["in"])
    task = asyncio.create_task(source.run(lambda _: asyncio.Future()))
    try:
        await source.subscribed.wait()
        source.backlog.expects_marker = True
        source.backlog.begin_backlog()
        await publish_payloads(broker, "in", ["ON"] * 200 + [source.backlog.marker])
        await wait_until(lambda: not source.backlog.needs_marker)
        await asyncio.sleep(0.05)
        assert source.backlog.is_active
        (await source.receive_delivery(0)).acknowledge()
        await wait_until(lambda: not source.backlog.is_active, 30)
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_unpublished_updates_do_not_block_a_backlog(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_QUEUED_RECORD_BYTES", 1000)
    monkeypatch.setattr(tuning, "MAX_QUEUED_UPDATES", 1)
    monkeypatch.setattr(tuning, "MAX_OUTBOX_UPDATES", 1)
    async with run_watcher(Watcher(broker, ["plant/#"], store=tmp_path / "store", lateness=0)):
        pass
    _, (times, sites, states) = simulate_sparse_feed(20_000, sites=6, coupling=0.6)
    async with Producer(broker, "plant/a") as producer:
        for start in range(0, len(times), 200):
            chunk = slice(start, start + 200)
            await producer.send_many(range(6), times[chunk], sites[chunk], states[chunk])
    watcher = Watcher(broker, ["plant/#"], store=tmp_path / "store")
    async with asyncio.timeout(30), run_watcher(watcher):
        await wait_until(lambda: watcher.input["flips"] == len(times) - 6)


async def test_messages_are_journalled_and_acknowledged_during_a_decision(
    broker, tmp_path, monkeypatch
):
    """The broker sends only a few unacknowledged messages, so all arrive only if acknowledged."""
    monkeypatch.setattr(tuning, "RECEIVE_MAXIMUM", 5)
    monkeypatch.setattr(tuning, "MAX_INBOX_BYTES", 1 << 24)
    message_counts, append_record = [], Journal.append

    def append_and_count(journal, record):
        append_record(journal, record)
        message_counts.append(sum(record.message_counts.values()))

    def block_decision(_, counts):
        if counts["reports"]:
            is_deciding.set()
            may_continue.wait(60)

    monkeypatch.setattr(Journal, "append", append_and_count)
    is_deciding, may_continue = threading.Event(), threading.Event()
    watcher = Watcher(broker, ["plant/#"], store=tmp_path / "store", lateness=0)
    watcher.on_decision = block_decision
    async with run_watcher(watcher):
        try:
            await publish_payloads(broker, "plant/a", ["ON"])
            await wait_until(is_deciding.is_set)
            await publish_payloads(broker, "plant/a", ["OFF", "ON"] * 20)
            await wait_until(lambda: sum(message_counts) >= 41, timeout=30)
            assert watcher.input["reports"] == 1
        finally:
            may_continue.set()
    assert watcher.input["reports"] == 41
