"""The discovery and summary messages for Home Assistant."""

import json
import re
from dataclasses import replace

import pytest
from pipeline import Pipeline

from streamising import Anomaly, Arrow, Edge, Graph, SiteSummary, Update
from streamising.live.mqtt.discovery import build_discovery_messages, build_summary_message

PREFIXES = ["streamising", "site/1", "site_1", "Küche {{ 1 }}", "冷蔵庫", "x" * 300]
FAN = SiteSummary("fan", 40, 0.0, -0.1, 0.1, 1.0, "glauber", 0.3, ())


def get_summary(**graph_fields):
    return json.loads(build_summary_message(Graph(**graph_fields)))


def test_each_prefix_has_valid_topics_and_unique_ids():
    messages = [message for prefix in PREFIXES for message in build_discovery_messages(prefix)]
    for topic, _ in messages:
        assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
    ids = {json.loads(payload)["unique_id"] for _, payload in messages}
    assert len(ids) == len(dict(messages)) == 5 * len(PREFIXES)


def test_the_entities_read_the_published_topics():
    messages = build_discovery_messages("plant/graph")
    online, *sensors = (json.loads(payload) for _, payload in messages)
    assert (online["state_topic"], online["payload_on"]) == ("plant/graph/status", "online")
    assert "availability_topic" not in online  # or it could never show the offline state
    templates = [sensor["value_template"] for sensor in sensors]
    keys = [re.fullmatch(r"{{ value_json\.(\w+) }}", template)[1] for template in templates]
    assert keys == list(get_summary())
    for sensor in sensors:
        assert sensor["state_topic"] == "plant/graph/summary"
        assert sensor["availability_topic"] == "plant/graph/status"
        assert sensor["device"] == online["device"]


def test_the_summary_follows_the_graph():
    expected = {"status": "waiting for data", "edges": 0, "latest": "nothing yet", "arrows": 0}
    assert get_summary() == expected
    assert get_summary(sites={"fan": FAN}, undersampled=("fan",))["status"] == "too little data"
    assert get_summary(sites={"fan": replace(FAN, anomaly="stuck")})["status"] == "sensor fault"
    edges = tuple(Edge("fan", b, 0.5, 0.4, 0.6, 9, b == 1) for b in (1, 2))
    summary = get_summary(sites={"fan": FAN}, likely=edges)
    assert (summary["status"], summary["edges"]) == ("watching", 1)


def test_a_feed_with_only_arrows_has_enough_data():
    arrows = Arrow("fan", "lamp", True, 30), Arrow("lamp", "fan", False, 3)
    summary = get_summary(sites={"fan": FAN}, undersampled=("fan",), arrows=arrows)
    assert (summary["status"], summary["edges"], summary["arrows"]) == ("watching", 0, 1)


def test_a_long_event_is_truncated_in_the_middle():
    events = tuple(
        Update("anomaly", 9, site=name, anomaly=Anomaly("stuck", 5))
        for name in ("older", "\x1b" + "é" * 999)
    )
    latest = get_summary(events=events)["latest"]
    assert len(latest) == 255
    assert latest.startswith("anomaly: \\x1bé") and latest.endswith("stuck since about time 5")


@pytest.mark.parametrize("prefix", ["streamising", "site/1"])
def test_published_messages_are_not_decoded_as_sites(prefix):
    pipeline = Pipeline()
    for topic, payload in build_discovery_messages(prefix):
        pipeline.send_message(topic, payload)
    for graph in (Graph(), Graph(sites={"fan": FAN}, likely=(Edge(0, 1, 1, 1, 1, 9, True),))):
        pipeline.send_message(f"{prefix}/summary", build_summary_message(graph), after=1)
    counts = pipeline.wait_and_flush(0)
    assert counts["reports"] == counts["held"] == 0
    assert not {"used", "malformed"} & set(counts["messages"])
