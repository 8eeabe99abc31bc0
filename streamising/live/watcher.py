"""The live service: it journals, acknowledges and learns from messages, and publishes results."""

import asyncio
import logging
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from streamising.denoising import NoisyModel
from streamising.errors import InputError
from streamising.estimator import Estimator
from streamising.live import tuning
from streamising.live.beliefs import BeliefTracker, warm_up_filter
from streamising.live.feed_processor import FeedProcessor
from streamising.live.input_warnings import InputWarningLogger
from streamising.live.mqtt.broker import Broker
from streamising.live.mqtt.output_client import OutputClient
from streamising.live.mqtt.publisher import Publisher, Results
from streamising.live.mqtt.sink import MqttSink
from streamising.live.mqtt.source import MqttSource
from streamising.live.pacing import compute_flush_interval
from streamising.live.queries import Queries, QueryTracker
from streamising.live.storage.store import Store
from streamising.live.tasks import run_in_thread, run_until_first_completes, wait_for_event
from streamising.live.warmup import warm_up_estimator
from streamising.results.graph import Graph
from streamising.results.update import Update
from streamising.screening.shard_pool import ShardPoolFactory
from streamising.wire.decoder import Message
from streamising.wire.events import Gap, JournalRecord
from streamising.wire.selection import Selection

_logger = logging.getLogger(__name__)


class Watcher:
    """Learns from a broker's topics, and publishes the results.

    ``async for update in watcher`` runs it until ``stop`` is called. ``settings`` are arguments of
    ``Estimator``. Omitted ones keep their stored or default values, as does ``lateness``.
    The default method here is "both", and sites start off if ``hold`` applies to all of them.
    ``beliefs`` also publishes each site's probability of being on, under that model or, if True,
    under the learned graph. ``cluster`` is as for ``Estimator.run_on``. ``queries`` selects the
    predictions and explanations that are published.
    """

    def __init__(
        self,
        broker: Broker,
        topics: Sequence[str],
        *,
        settings: Mapping[str, Any] | None = None,
        selection: Selection | None = None,
        publisher: Publisher | None = None,
        store: str | Path | None = None,
        lateness: float | None = None,
        client_id: str | None = None,
        beliefs: bool | NoisyModel = False,
        cluster: ShardPoolFactory | None = None,
        queries: Queries | None = None,
    ) -> None:
        if lateness is not None and not 0 <= lateness < math.inf:
            raise InputError(f"lateness must be a number, 0 or more, not {lateness!r}.")
        self._broker, self._topics, self._client_id = broker, topics, client_id
        self._lateness, self._cluster, settings = lateness, cluster, dict(settings or {})
        self._selection, self._publisher = selection or Selection(), publisher or Publisher()
        self._store, self._belief_option = Store(Path(store)) if store else None, beliefs
        holds_all_sites = settings.get("hold") and not settings.get("hold_sites")
        defaults: dict[str, Any] = {"initial": "off"} if holds_all_sites else {}
        self._processor = FeedProcessor(Estimator(**(defaults | settings)))
        # Use the estimator's normalized values, or they would always differ from the stored ones.
        self._settings = {name: self._processor.estimator.settings[name] for name in settings}
        self._stop_requested, self._has_output = asyncio.Event(), asyncio.Event()
        self._records: asyncio.Queue[JournalRecord] = asyncio.Queue()
        self._queued_bytes = 0
        self._updates: asyncio.Queue[Update] = asyncio.Queue(tuning.MAX_QUEUED_UPDATES)
        self._needs_flush = self._has_buffered_reports = False
        self._outbox_capacity, self._outbox_warning_time = tuning.MAX_OUTBOX_UPDATES, -math.inf
        self._finished = asyncio.Event()
        self._flush_deadline = self._replay_seconds = 0.0
        self._graph_document: dict[str, Any] = {}
        self._belief_tracker: BeliefTracker | None = None
        self._query_tracker = QueryTracker(queries or Queries())
        self.subscribed = asyncio.Event()
        """Set while messages can arrive."""
        self.graph = Graph()
        self.input: dict[str, Any] = {}
        """The input counts. Like ``graph``, they are as of the latest timed decision."""
        self.on_decision: Callable[[Estimator, dict[str, Any]], None] | None = None
        """Called with each new ``input``, in the only thread that may use the estimator."""
        self.beliefs: dict[str, Any] | None = None
        """The latest published beliefs, if they are enabled."""

    def stop(self) -> None:
        """End the iteration, after all received messages are stored and the results published."""
        self._stop_requested.set()

    async def __aiter__(self) -> AsyncIterator[Update]:
        service = asyncio.ensure_future(self._run_service())
        try:
            while not service.done():
                with suppress(TimeoutError):
                    async with asyncio.timeout(tuning.POLL_INTERVAL / 4):
                        update = await self._updates.get()
                    yield update
            while not self._updates.empty():
                yield self._updates.get_nowait()
            service.result()
        finally:
            service.cancel()
            await asyncio.wait([service])

    async def _run_service(self) -> None:
        with self._store or nullcontext():
            await run_in_thread(self._start_up)
            source = self._create_source()
            connection = asyncio.ensure_future(self._run_connections(source))
            try:
                stages = self._receive_messages(source), self._process_records()
                await run_until_first_completes(asyncio.shield(connection), *stages)
                self._warnings.log_pending(is_final=True)
                self._finished.set()
                self._has_output.set()
                if source.subscribed.is_set():
                    await asyncio.wait([connection], timeout=tuning.SHUTDOWN_TIMEOUT)
            finally:
                connection.cancel()
                await asyncio.gather(connection, return_exceptions=True)
            if self._store:
                await run_in_thread(self._store.write_checkpoint, self._processor)

    def _start_up(self) -> None:
        gaps = self._recover_state()
        self._apply_options()
        warm_up_estimator(self._processor.estimator)
        self._query_tracker.warm_up()
        self._set_up_decoding()
        self._set_up_beliefs()
        if gaps:
            self._apply_records(self._write_record(gaps, flush=False, is_final=False))
        self._update_results()

    def _recover_state(self) -> list[Gap]:
        """Resume from the store, if it has any state, and return the gaps that this implies."""
        if self._store is None or self._store.is_empty:
            return []
        self._processor = self._store.recover_processor()
        gaps = [self._store.journal.tail_gap] if self._store.journal.tail_gap else []
        if self._processor.feed.selection_signature not in ("", self._selection.signature):
            gaps.append(Gap(all_sites=True))  # or deselected sites would keep their states
        return gaps

    def _apply_options(self) -> None:
        """Override the stored options with the caller's, and store the result if it is new."""
        estimator, feed = self._processor.estimator, self._processor.feed
        buffer, settings = feed.reorder_buffer, self._settings
        estimator.run_on(self._cluster)
        stored_options = estimator.settings, buffer.lateness, feed.selection_signature
        if not feed.position and estimator.settings["method"] == "likelihood":
            settings = {"method": "both"} | settings
        if estimator.settings | settings != estimator.settings:
            estimator.configure(**settings)
        if self._lateness is not None:
            buffer.lateness = self._lateness
        feed.selection_signature = self._selection.signature
        options = estimator.settings, buffer.lateness, feed.selection_signature
        if self._store and (self._store.is_empty or options != stored_options):
            self._store.write_initial_checkpoints(self._processor)

    def _set_up_decoding(self) -> None:
        processor, buffer = self._processor, self._processor.feed.reorder_buffer
        self._decoder = processor.create_decoder(self._selection, self._publisher.is_output_topic)
        self._warnings = InputWarningLogger(buffer.counts, buffer.registry.names)

    def _set_up_beliefs(self) -> None:
        if self._belief_option:
            warm_up_filter()
            model = None if self._belief_option is True else self._belief_option
            self._belief_tracker = BeliefTracker(self._processor.estimator, model)
            self._processor.on_release = self._belief_tracker.observe_reports

    def _create_source(self) -> MqttSource:
        client_id = self._client_id
        if self._store and not client_id:
            # New topics need a new session, or the broker would keep sending the old ones.
            topics_checksum = zlib.crc32(repr(sorted(self._topics)).encode())
            client_id = f"ising{self._processor.feed.feed_id}{topics_checksum:08x}"
        source = MqttSource(self._broker, self._topics, client_id)
        source.subscribed = self.subscribed
        if self._client_id:
            source.remove_stale_subscriptions(self._publisher.marker_topic)
        return source

    async def _run_connections(self, source: MqttSource) -> None:
        publisher, finished = self._publisher, self._finished
        if not publisher.enabled:
            return await source.run(lambda _: finished.wait())
        output = self._publish_output, publisher.will, publisher.marker_topic
        await source.run(MqttSink(source, *output, finished).run)

    async def _receive_messages(self, source: MqttSource) -> None:
        """Journal, acknowledge and enqueue messages until a stop is requested."""
        idle_timeout = self._processor.feed.reorder_buffer.lateness + 3 * tuning.CLOCK_TOLERANCE
        last_received, is_stopping = time.monotonic(), False
        while not is_stopping:
            delivery = await source.receive_delivery(tuning.POLL_INTERVAL)
            now, is_stopping = time.monotonic(), self._stop_requested.is_set()
            self._warnings.log_pending()
            last_received = now if delivery.items else last_received
            flush = is_stopping or (self._needs_flush and now >= self._flush_deadline)
            # An empty record advances the buffer's wait clock, which must stop while disconnected.
            is_waiting = source.subscribed.is_set() and now < last_received + idle_timeout
            has_input = delivery.items or delivery.packet_ids
            if has_input or flush or (self._has_buffered_reports and is_waiting):
                self._flush_deadline = math.inf if flush else self._flush_deadline
                is_final = is_stopping and not self._store
                record = await run_in_thread(self._write_record, delivery.items, flush, is_final)
                delivery.acknowledge()
                self._records.put_nowait(record)
                self._queued_bytes += record.memory_bytes
                while self._queued_bytes > tuning.MAX_QUEUED_RECORD_BYTES:
                    await asyncio.sleep(0.005)
        await self._records.join()

    def _write_record(
        self, items: Sequence[Message | Gap], flush: bool, is_final: bool
    ) -> JournalRecord:
        record, skipped_inputs = self._decoder.decode(items, time.time())
        record.flush, record.is_final = flush, is_final
        self._warnings.log_skipped_inputs(skipped_inputs)
        if self._store:
            self._store.journal.append(record)
        return record

    async def _process_records(self) -> None:
        while True:
            records = [await self._records.get()]
            while not self._records.empty() and not records[-1].flush:
                records.append(self._records.get_nowait())
            updates = await run_in_thread(self._apply_records, *records)
            self._trim_outbox(len(updates))
            self._has_output.set()
            for update in updates:
                await self._updates.put(update)
            is_replay_slow = self._replay_seconds > tuning.MAX_REPLAY_SECONDS
            if self._store and (self._store.needs_checkpoint or is_replay_slow):
                await run_in_thread(self._store.write_checkpoint, self._processor)
                self._replay_seconds = 0.0
            for record in records:
                self._queued_bytes -= record.memory_bytes
                self._records.task_done()

    def _trim_outbox(self, new_update_count: int) -> None:
        """Drop the oldest unpublished updates, because learning never waits for the broker."""
        outbox = self._processor.feed.outbox
        # One decision of a large system can exceed the limit, however fast the broker is.
        self._outbox_capacity = max(self._outbox_capacity, 2 * new_update_count)
        if not self._publisher.enabled:
            outbox.clear()
        elif len(outbox) > self._outbox_capacity:
            del outbox[: -self._outbox_capacity]
            if time.monotonic() > self._outbox_warning_time + tuning.WARNING_INTERVAL:
                self._outbox_warning_time = time.monotonic()
                _logger.warning(
                    "The broker has not accepted the last %d updates. Older ones are dropped, so "
                    "subscribers must read the graph.",
                    len(outbox),
                )

    def _apply_records(self, *records: JournalRecord) -> list[Update]:
        buffer, updates = self._processor.feed.reorder_buffer, []
        for record in records:
            start_time, old_count = time.monotonic(), buffer.buffered_count
            if numbered_updates := self._processor.apply_record(record):
                # Sync first, so that a power failure cannot assign these numbers to other updates.
                if self._store:
                    self._store.journal.sync()
                self._processor.feed.outbox.extend(numbered_updates)
                updates += [numbered.update for numbered in numbered_updates]
            self._has_buffered_reports = buffer.buffered_count > 0
            self._needs_flush |= bool(record.message_counts) or buffer.buffered_count != old_count
            if record.flush:
                self._update_results()
                self._needs_flush, now = False, time.monotonic()
                interval = compute_flush_interval(tuning.MIN_FLUSH_INTERVAL, now - start_time)
                self._flush_deadline = now + interval
            self._replay_seconds += time.monotonic() - start_time
        self._warnings.log_report_counts(buffer.counts)
        return updates

    def _update_results(self) -> None:
        graph, counts = self._processor.estimator.graph(), self._processor.get_input_counts()
        if graph is not self.graph or counts["reports"] != self.input.get("reports"):
            self._graph_document = graph.to_dict() | {"input": counts}
        if self._belief_tracker:
            self.beliefs = self._belief_tracker.build_document(graph)
        self._query_tracker.answer_queries(self._processor.estimator)
        self.graph, self.input = graph, counts
        self._warnings.log_evictions(counts)
        if self.on_decision:
            self.on_decision(self._processor.estimator, counts)

    async def _publish_output(self, client: OutputClient) -> None:
        publisher, is_finished = self._publisher, False
        while not is_finished:
            self._has_output.clear()
            is_finished = self._finished.is_set()
            # Read the results first, so that a graph never precedes the updates that led to it.
            results = Results(self.graph, self._graph_document, self.beliefs, self.input)
            await publisher.publish_status(client, online=True)
            while request := self._decoder.pop_request():
                await client.publish(*request, qos=0)  # as Sparkplug requires
            await publisher.publish_updates(client, self._processor.feed.outbox)
            await publisher.publish_results(client, results)
            await publisher.publish_answers(client, self._query_tracker)
            if not is_finished:
                await wait_for_event(self._has_output, tuning.REFUSAL_RETRY_DELAY)
        await publisher.publish_status(client, online=False)
