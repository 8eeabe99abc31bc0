"""An in-process broker on the loopback interface, for the demo and for tests."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import amqtt.broker

from streamising.live.mqtt.broker import Broker


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def run_embedded_broker() -> AsyncIterator[Broker]:
    """Yield the address of a broker that supports only MQTT 3.1.1, and persists nothing."""
    address = Broker("127.0.0.1", find_free_port())
    for logger_name in ("amqtt", "transitions"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    server = amqtt.broker.Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": str(address)}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {}},
        }
    )
    await server.start()
    try:
        yield address
    finally:
        await server.shutdown()
