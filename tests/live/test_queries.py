"""Predictions, surprises, explanations and incidents over MQTT."""

import json

from brokers import collect_messages, publish_payloads, run_watcher, wait_until
from trigger_examples import simulate_pump_and_valve

from streamising.live import Queries, Watcher
from streamising.live.mqtt.embedded_broker import run_embedded_broker
from streamising.wire import plain_message

ALARMS = [f"alarm {index}" for index in range(10)]


async def test_answers_are_published_once():
    rows = [(0.0, site, 0) for site in ALARMS] + list(simulate_pump_and_valve())
    end = rows[-1][0]
    flood = [(end + 100 + index, site, 1) for index, site in enumerate(ALARMS)]
    queries = Queries(horizon=5, min_surprise=0, explained_sites=["alarm 1"], incidents=True)

    def list_documents(subtopic):
        return [
            json.loads(m.payload) for m in messages if str(m.topic) == f"streamising/{subtopic}"
        ]

    async with (
        run_embedded_broker() as broker,
        collect_messages(broker, "streamising/#") as messages,
        run_watcher(watcher := Watcher(broker, ["plant"], queries=queries)),
    ):
        await publish_payloads(broker, "plant", [plain_message(*row) for row in rows])
        await wait_until(lambda: list_documents("prediction"))
        await publish_payloads(broker, "plant", [plain_message(*row) for row in flood])
        await wait_until(lambda: any(x["site"] == "alarm 9" for x in list_documents("surprises")))
        await wait_until(lambda: list_documents("explanations") and list_documents("incident"))
    flips = [(flip["time"], flip["site"]) for flip in list_documents("surprises")]
    assert len(flips) == len(set(flips)) == watcher.input["flips"]
    assert all(" with a surprise of " in flip["sentence"] for flip in list_documents("surprises"))
    assert 0 < list_documents("prediction")[-1]["probabilities"]["pump"] < 1
    [explanation] = list_documents("explanations")
    assert explanation["root_causes"][0]["site"] == "alarm 0"
    assert list_documents("incident")[-1]["first_out"]["site"] == "alarm 0"
