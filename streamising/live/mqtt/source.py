"""An MQTT subscription with reconnection, backpressure and notice of possible message loss."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from streamising.errors import BrokerError, InputError
from streamising.live import tuning
from streamising.live.mqtt.backlog import BacklogDetector
from streamising.live.mqtt.broker import Broker, generate_client_id, validate_topic_filter
from streamising.live.mqtt.connection import Connection, Will
from streamising.live.mqtt.failures import TransportError
from streamising.live.mqtt.subscriptions import StaleSubscriptions
from streamising.live.pacing import Backoff
from streamising.live.tasks import run_until_first_completes, wait_for_event
from streamising.wire.decoder import Message
from streamising.wire.events import Gap

ConnectionTask = Callable[[Connection], Awaitable[object]]
_logger = logging.getLogger(__name__)


class Delivery(NamedTuple):
    items: list[Message | Gap]
    packet_ids: dict[Connection, list[int]]

    def acknowledge(self) -> None:
        for connection, packet_ids in self.packet_ids.items():
            connection.acknowledge(packet_ids)


class MqttSource:
    def __init__(self, broker: Broker, topics: Sequence[str], client_id: str | None = None) -> None:
        """``client_id`` requests a persistent session."""
        if isinstance(topics, str) or not topics:
            raise InputError("topics must be a list of one or more topics, such as ['plant/#'].")
        self.broker, self._topics = broker, list(dict.fromkeys(map(validate_topic_filter, topics)))
        self.client_id, self.is_persistent = client_id or generate_client_id(), bool(client_id)
        self._inbox, self._inbox_bytes = Delivery([], defaultdict(list)), 0
        self._has_input, self._has_subscribed = asyncio.Event(), False
        self._connection: Connection | None = None
        self._stale_subscriptions: StaleSubscriptions | None = None
        self._has_stale_input = False
        self.subscribed, self.backlog = asyncio.Event(), BacklogDetector()
        self.next_will: Will | None = None
        """The will of the next connection attempt only, because a broker may refuse it."""

    def remove_stale_subscriptions(self, marker_topic: str) -> None:
        """Discard the messages that match neither a topic nor ``marker_topic``, and unsubscribe."""
        self._stale_subscriptions = StaleSubscriptions([*self._topics, marker_topic])

    async def run(self, connection_task: ConnectionTask) -> None:
        """Run ``connection_task`` on each subscribed connection, and reconnect until it returns."""
        backoff = Backoff(tuning.MAX_RETRY_DELAY)
        while True:
            start_time = time.monotonic()
            try:
                return await self._run_connection(connection_task)
            except TransportError as error:
                # Later, even a refused login can be a broker's restart, and exiting loses input.
                if error.is_permanent and not self._has_subscribed:
                    raise BrokerError(f"The connection to {self.broker} failed. {error}") from None
                _logger.warning("No connection to %s. %s Retrying.", self.broker, error)
            finally:
                self.subscribed.clear()
            await asyncio.sleep(backoff.compute_delay(time.monotonic() - start_time))

    async def _run_connection(self, connection_task: ConnectionTask) -> None:
        will, self.next_will = self.next_will, None
        async with Connection(
            self.broker,
            self.client_id,
            is_persistent=self.is_persistent,
            will=will,
            on_session=self._on_session,
            on_message=self._on_message,
        ) as connection:
            self._connection, stale_subscriptions = connection, self._stale_subscriptions
            await run_until_first_completes(
                connection.wait_for_disconnect(),
                self._subscribe_and_run(connection, connection_task),
                self.backlog.run(connection),
                stale_subscriptions.run(connection) if stale_subscriptions else asyncio.Future(),
            )

    async def _subscribe_and_run(self, connection: Connection, task: ConnectionTask) -> None:
        await connection.subscribe(self._topics)
        self._has_subscribed = True
        self.subscribed.set()
        _logger.info("Subscribed to %s at %s.", ", ".join(self._topics), self.broker)
        await task(connection)

    def _on_session(self, is_resumed: bool) -> None:
        self._inbox.items.append(Gap(all_sites=not is_resumed))
        self._has_input.set()
        self.backlog.is_active = False
        if is_resumed:
            self.backlog.begin_backlog()

    def _on_message(self, connection: Connection, message: Message) -> None:
        # NATS redelivers after a timeout, which can be long after the backlog has ended.
        if self.backlog.is_active or message.redelivered:
            self.backlog.observe_payload(message.payload)
            message = message._replace(queued=True)
        if self._stale_subscriptions and self._stale_subscriptions.is_stale(message.topic):
            self._stale_subscriptions.schedule_removal(message.topic)
            if not self._has_stale_input:  # or the sites of that topic would keep their states
                self._inbox.items.append(Gap(all_sites=True))
            self._has_stale_input = True
        else:
            self._inbox.items.append(message)
        if message.qos:
            self._inbox.packet_ids[connection].append(message.packet_id)
        self._inbox_bytes += len(message.payload) + tuning.MESSAGE_OVERHEAD_BYTES
        if self._inbox_bytes > tuning.MAX_INBOX_BYTES:
            connection.pause_reading()
        self._has_input.set()

    async def receive_delivery(self, timeout: float) -> Delivery:
        """Empty the inbox. If it is already empty, first wait for up to ``timeout`` seconds."""
        if not self._inbox.items:
            await wait_for_event(self._has_input, timeout)
        # A burst is cheaper as one delivery. It ends early if the broker awaits acknowledgements.
        count, deadline = 0, time.monotonic() + tuning.MAX_BATCHING_DELAY
        while count < (count := len(self._inbox.items)) and time.monotonic() < deadline:
            await asyncio.sleep(0.001 if count > 1 else 0)
        self._has_input.clear()
        delivery, self._inbox, self._inbox_bytes = self._inbox, Delivery([], defaultdict(list)), 0
        if self._connection and self._connection.is_paused:
            if not self.backlog.is_active:
                _logger.warning("Input arrives faster than it is processed. The broker queues it.")
            self._connection.resume_reading()
            self._inbox.items.append(Gap(all_sites=False))
            self.backlog.begin_backlog()
        return delivery
