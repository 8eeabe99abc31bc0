"""``streamising demo``."""

import argparse
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

from streamising.cli.options.estimator import add_estimator_options, build_estimator_settings
from streamising.cli.options.model import add_model_options, build_schedule, has_model_options
from streamising.cli.options.values import parse_count, parse_duration
from streamising.cli.options.web import add_web_options, serve_page, wait_for_interrupt

if TYPE_CHECKING:
    from streamising.cli.output.stories import Story
    from streamising.live import Broker, Watcher
    from streamising.web.recorder import Recorder

SUMMARY = "Watch a simulated plant live, through a built-in broker, and compare with the truth."
_TOPIC = "demo/flips"
_PLANT_DURATION, _MODEL_DURATION = 8 * 3600.0, 5000.0
_WATCHED_SECONDS, _UNATTENDED_SECONDS = 120.0, 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    text = "feed time (8h for the plant, which on a terminal then continues; 5000 for a model)"
    add("--duration", type=parse_duration, metavar="LENGTH", help=text)
    text = "wall-clock time for that feed time (120 for the plant on a terminal, otherwise 10)"
    add("--seconds", type=parse_duration, metavar="N", help=text)
    add("--seed", type=parse_count, default=0, help="the seed of the model and the flips (0)")
    add_model_options(parser)
    add_estimator_options(parser)
    add_web_options(parser, by_default=True)


def run(options: argparse.Namespace) -> None:
    """Start a broker, a producer, a watcher and the page. On a terminal, the page stays up."""
    from streamising.cli.output.live import run_event_loop
    from streamising.web.recorder import Recorder

    is_watched = sys.stdin.isatty() and sys.stdout.isatty() and not options.no_web
    story, speed = _build_story(options, is_watched=is_watched)
    recorder = Recorder(story.title)
    watchers: list[Watcher] = []
    with nullcontext() if options.no_web else serve_page(recorder, options, any_port=True):
        run_event_loop(_run_demo(options, story, speed, recorder, watchers))
        for watcher in watchers:
            story.print_result(watcher)
        if is_watched and recorder.get_phase() == "finished":
            wait_for_interrupt()


def _build_story(options: argparse.Namespace, *, is_watched: bool) -> tuple["Story", float]:
    """Return the story, and its feed time for each second of wall-clock time."""
    import numpy as np

    from streamising.cli.output.stories import ModelStory, PlantStory

    model_rng, flip_rng = np.random.default_rng(options.seed).spawn(2)
    if has_model_options(options):
        duration = options.duration or _MODEL_DURATION
        story = ModelStory(build_schedule(options, model_rng, duration), duration, flip_rng)
        return story, duration / (options.seconds or _UNATTENDED_SECONDS)
    duration = options.duration or _PLANT_DURATION
    seconds = options.seconds or (_WATCHED_SECONDS if is_watched else _UNATTENDED_SECONDS)
    is_endless = is_watched and not options.duration
    return PlantStory(duration, flip_rng, is_endless=is_endless), duration / seconds


async def _run_demo(
    options: argparse.Namespace,
    story: "Story",
    speed: float,
    recorder: "Recorder",
    watchers: list["Watcher"],
) -> None:
    """Add the watcher to ``watchers``, so that the caller has it after an interrupt too."""
    import asyncio

    from streamising.live import Producer, Watcher, paced
    from streamising.live.mqtt.embedded_broker import run_embedded_broker
    from streamising.live.tasks import run_until_first_completes

    async def send_reports(watcher: Watcher, broker: "Broker") -> None:
        await watcher.subscribed.wait()
        print(story.introduction, flush=True)
        async with Producer(broker, _TOPIC) as producer:
            async for columns in paced(story.simulate_reports(), speed):
                await producer.send_many(story.sites, *columns)
        while watcher.input["messages"].get("used", 0) < producer.batches_sent:
            await asyncio.sleep(0.05)
        watcher.stop()
        recorder.mark_finished()
        await asyncio.Future()

    async with run_embedded_broker() as broker:
        watcher = Watcher(broker, [_TOPIC], settings=build_estimator_settings(options))
        watchers.append(watcher)
        recorder.attach_watcher(watcher)
        await run_until_first_completes(story.print_updates(watcher), send_reports(watcher, broker))
