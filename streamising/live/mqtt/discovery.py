"""Home Assistant's MQTT discovery: the entities of a watcher, and their values."""

import json
import re
import zlib

from streamising.exports.names import escape_name, truncate_middle
from streamising.results.graph import Graph

_MAX_STATE_LENGTH = 255  # Home Assistant rejects a longer state
_SENSORS = {
    "status": {"name": "Status", "icon": "mdi:list-status"},
    "edges": {"name": "Confirmed edges", "icon": "mdi:graph", "state_class": "measurement"},
    "latest": {"name": "Latest change or anomaly", "icon": "mdi:history"},
    "arrows": {"name": "Confirmed arrows", "icon": "mdi:graph", "state_class": "measurement"},
}


def build_discovery_messages(prefix: str) -> list[tuple[str, bytes]]:
    """Return (topic, payload) pairs to retain. Entities read PREFIX/status and PREFIX/summary."""
    # An id has only ASCII letters, digits, _ and -. The checksum distinguishes a/b from a_b.
    slug = re.sub(r"[^A-Za-z0-9]+", "_", prefix)[:40]
    node_id = f"{slug}_{zlib.crc32(prefix.encode()):08x}"
    status_topic = f"{prefix}/status"
    entities = {
        ("binary_sensor", "online"): {
            "name": "Online",
            "device_class": "connectivity",
            "state_topic": status_topic,
            "payload_on": "online",
            "payload_off": "offline",
        }
    }
    for key, attributes in _SENSORS.items():
        entities["sensor", key] = attributes | {
            "state_topic": f"{prefix}/summary",
            "value_template": f"{{{{ value_json.{key} }}}}",
            "availability_topic": status_topic,
        }
    common_attributes = {
        "device": {"identifiers": [node_id], "name": prefix, "model": "streamising"},
        "origin": {"name": "streamising"},
    }
    return [
        (
            f"homeassistant/{component}/{node_id}/{key}/config",
            json.dumps({**entity, **common_attributes, "unique_id": f"{node_id}_{key}"}).encode(),
        )
        for (component, key), entity in entities.items()
    ]


def build_summary_message(graph: Graph) -> bytes:
    """Encode PREFIX/summary. It is always JSON, because Home Assistant cannot read msgpack."""
    latest_event = graph.events[-1].sentence if graph.events else "nothing yet"
    summary = {
        "status": _get_status(graph),
        "edges": len(graph.edges),
        "latest": truncate_middle(escape_name(latest_event), _MAX_STATE_LENGTH),
        "arrows": sum(arrow.confirmed for arrow in graph.arrows),
    }
    return json.dumps(summary).encode()


def _get_status(graph: Graph) -> str:
    if not graph.sites:
        return "waiting for data"
    if any(site.anomaly for site in graph.sites.values()):
        return "sensor fault"
    is_sampled = graph.is_mostly_directed or len(graph.undersampled) < len(graph.sites)
    return "watching" if is_sampled else "too little data"
