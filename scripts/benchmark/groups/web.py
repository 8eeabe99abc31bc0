"""The cost to a watcher of ten open pages, one of them stalled.

The pages are websocket clients in another process. They request updates as a browser does, but
render nothing. The stalled client keeps sending requests and never reads.
"""

import asyncio
import multiprocessing
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from brokers import run_watcher

from benchmark.broker import (
    STORE_DIRECTORY,
    TOPIC,
    encode_batches,
    wait_until_decided,
    wait_until_used,
    with_mosquitto,
)
from benchmark.case import Case
from benchmark.inputs import SystemRecipe
from benchmark.measurement import measure_block, measure_event_loop, read_memory_megabytes
from streamising import Estimator
from streamising.live import Watcher
from streamising.web.recorder import Recorder
from streamising.web.server import run_server

MAX_PENDING_BATCHES = 50


def run_page_clients(url, pages_ready, view_count):
    async def receive_views(page):
        while True:
            await page.send_str("next")
            message = await page.receive_bytes()
            view_count.value += message.startswith(b'{"view"')

    async def request_without_reading(page):
        while True:
            await page.send_str("next")
            await asyncio.sleep(0.5)

    async def run_clients():
        async with aiohttp.ClientSession() as session:
            stalled_page, *pages = [await session.ws_connect(f"{url}live") for _ in range(10)]
            pages_ready.set()
            await asyncio.gather(request_without_reading(stalled_page), *map(receive_views, pages))

    asyncio.run(run_clients())


@dataclass
class PageCosts:
    view_count: Any
    recording_seconds: float = 0.0

    def get_cpu_seconds(self):
        [server_thread] = (thread for thread in threading.enumerate() if thread.name == "web")
        return self.recording_seconds + time.clock_gettime(
            time.pthread_getcpuclockid(server_thread.ident)
        )


@contextmanager
def open_ten_pages(watcher):
    recorder, context = Recorder("benchmark"), multiprocessing.get_context("spawn")
    recorder.attach_watcher(watcher)
    record_decision, pages_ready = watcher.on_decision, context.Event()
    costs = PageCosts(context.Value("i"))

    def record_timed(*decision):
        start_time = time.thread_time()
        record_decision(*decision)
        costs.recording_seconds += time.thread_time() - start_time

    watcher.on_decision = record_timed
    with run_server(recorder) as url:
        browser = context.Process(
            target=run_page_clients, args=(url, pages_ready, costs.view_count)
        )
        browser.start()
        try:
            assert pages_ready.wait(60), "the pages did not open"
            yield costs
        finally:
            browser.terminate()
            browser.join()


async def measure_ingestion(broker, watcher, feed):
    """Publish batches as fast as ``watcher`` consumes them."""
    async with (
        run_watcher(watcher),
        broker.create_client() as client,
        measure_event_loop(*feed.size) as result,
    ):
        for sent_count, batch in enumerate(encode_batches(feed, 5000), 1):
            await client.publish(TOPIC, batch, 1)
            await wait_until_used(watcher, sent_count - MAX_PENDING_BATCHES)
        await wait_until_decided(watcher, sent_count)
    return feed.score(result, watcher.graph)


@with_mosquitto
async def measure_without_pages(broker, feed):
    return await measure_ingestion(broker, Watcher(broker, [TOPIC], store=STORE_DIRECTORY), feed)


@with_mosquitto
async def measure_with_pages(broker, feed):
    with open_ten_pages(watcher := Watcher(broker, [TOPIC], store=STORE_DIRECTORY)) as costs:
        start_time = time.process_time()
        result = await measure_ingestion(broker, watcher, feed)
        # The variation between runs exceeds the cost of the pages, so time that cost directly.
        fraction = costs.get_cpu_seconds() / (time.process_time() - start_time)
    result.notes = f"Recording, and {costs.view_count.value:,} views: {fraction:.1%} of CPU time"
    return result


@with_mosquitto
async def measure_page_memory(broker, feed, duration):
    """Record five decisions per second on fixed data, so that only the pages can grow memory."""
    estimator, watcher, memory_samples, decision_count = (
        Estimator(),
        Watcher(broker, [TOPIC]),
        [],
        0,
    )
    estimator.observe_many(*feed.read_all())
    with open_ten_pages(watcher) as costs, measure_block(feed.model.size) as result:
        start_time = time.monotonic()
        for tenth in range(1, 11):
            while time.monotonic() < start_time + duration * tenth / 10:
                graph = replace(estimator.graph())
                estimator.graph = lambda graph=graph: graph
                watcher.on_decision(estimator, {"flips": (decision_count := decision_count + 1)})
                await asyncio.sleep(0.2)
            memory_samples.append(f"{read_memory_megabytes(peak=False):.0f}")
    result.notes = (
        f"{decision_count} decisions, {costs.view_count.value} views; "
        f"MB after each tenth: {', '.join(memory_samples)}"
    )
    return result


CASES = {
    "no-pages": Case(measure_without_pages, SystemRecipe(100, 5e6)),
    "ten-pages": Case(measure_with_pages, SystemRecipe(100, 5e6)),
}
