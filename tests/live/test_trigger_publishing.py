"""Triggers in the MQTT graph and updates."""

import json

import msgpack
import pytest
from brokers import collect_messages, publish_payloads, run_watcher, wait_until
from trigger_examples import simulate_pump_and_valve

from streamising.live import Publisher, Watcher
from streamising.live.mqtt.embedded_broker import run_embedded_broker
from streamising.wire import plain_message


@pytest.mark.parametrize(("encoding", "decode"), [("json", json.loads), ("msgpack", msgpack.loads)])
async def test_the_graph_is_republished_when_only_arrows_change(encoding, decode):
    payloads = [plain_message(*row) for row in simulate_pump_and_valve()]
    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "streamising/graph") as graphs,
        collect_messages(broker, "streamising/updates") as updates,
        run_watcher(Watcher(broker, ["plant"], publisher=Publisher(encoding=encoding))),
    ):

        def get_opening_count():
            arrows = decode(graphs[-1].payload)["arrows"] if graphs else []
            triggers = [x for arrow in arrows if arrow["confirmed"] for x in arrow["triggers"]]
            return max((x["count"] for x in triggers if x["target_state"]), default=0)

        await publish_payloads(broker, "plant", payloads[:402])
        await wait_until(lambda: 0 < get_opening_count() <= 100)
        await publish_payloads(broker, "plant", payloads[402:])
        await wait_until(lambda: get_opening_count() > 100)
    assert decode(graphs[-1].payload)["edges"] == []
    documents = [decode(message.payload) for message in updates]
    arrow = next(x["arrow"] for x in documents if x["kind"] == "arrow_confirmed")
    [delay] = (x["delay"] for x in arrow["triggers"] if x["target_state"])
    assert delay == pytest.approx(2.0, abs=0.1)
