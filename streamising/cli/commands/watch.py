"""``streamising watch``."""

import argparse
import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamising.cli.options.config_file import apply_config_file
from streamising.cli.options.estimator import (
    add_estimator_options,
    add_scale_options,
    build_estimator_settings,
    connect_cluster,
)
from streamising.cli.options.export import add_export_options, check_exports, write_exports
from streamising.cli.options.payload import add_payload_options, build_payload_arguments
from streamising.cli.options.state import add_state_options, build_vocabulary
from streamising.cli.options.values import parse_count, parse_duration, parse_rename
from streamising.cli.options.web import add_web_options, is_page_requested, serve_page
from streamising.errors import InputError

if TYPE_CHECKING:
    from streamising.denoising import NoisyModel
    from streamising.live import Broker, Selection

SUMMARY = "Learn from an MQTT broker's messages, and publish the graph continuously."
_PASSWORD_VARIABLE = "STREAMISING_PASSWORD"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options. None has a default here, so that a file can supply it."""
    add = parser.add_argument
    add("url", nargs="?", metavar="URL", help="mqtt://[USER@]HOST[:PORT]/TOPIC; or mqtts, ws, wss")
    add("--config", type=Path, metavar="FILE", help="TOML, with the options' names as keys")
    add("--store", type=Path, metavar="DIR", help="keep the state here, and resume from it")
    add("--dry-run", action="store_true", help="only show how each topic would be read")
    add("--json", action="store_true", help="print only the final graph, as one JSON object")

    add = parser.add_argument_group("connection").add_argument
    add("--topic", action="append", help="another topic; + and # are wildcards")
    add("--mqtt", choices=["3.1.1", "5"], help="the protocol version (default: 3.1.1)")
    add("--ws-path", metavar="PATH", help="the HTTP path for ws:// and wss:// (default: /mqtt)")
    add("--username", metavar="NAME")
    add("--password", help=argparse.SUPPRESS)  # else argparse matches --password-file
    add("--password-file", type=Path, metavar="FILE", help=f"or set {_PASSWORD_VARIABLE}")
    add("--ca-file", type=Path, metavar="FILE", help="trust these certificates, not the system's")
    add("--cert-file", type=Path, metavar="FILE", help="the client certificate")
    add("--key-file", type=Path, metavar="FILE", help="the private key of that certificate")
    add("--client-id", metavar="ID", help="of a persistent session (default: from the store)")

    add = parser.add_argument_group("reading").add_argument
    add("--include", action="append", metavar="PATTERN", help="use only matching sites (* and ?)")
    add("--exclude", action="append", metavar="PATTERN", help="skip matching sites")
    add("--rename", action="append", type=parse_rename, metavar="OLD=NEW", help="rename a site")
    add("--field", action="append", metavar="NAME", help="read only this JSON field; a.b is nested")

    add_payload_options(parser)
    add_state_options(states := parser.add_argument_group("states"))
    add = states.add_argument
    add(
        "--hold",
        type=parse_duration,
        metavar="LENGTH",
        help="for point events: turn off after this",
    )
    add("--hold-site", action="append", metavar="PATTERN", help="apply --hold only to these sites")

    add = parser.add_argument_group("times").add_argument
    add("--time-field", metavar="NAME", help="the JSON field that holds a device's timestamp")
    add("--time-unit", choices=["s", "ms", "us", "ns"], help="the unit of numeric timestamps (s)")
    add("--time-format", metavar="FORMAT", help="of text timestamps, such as %%d.%%m.%%Y %%X")
    add("--timezone", metavar="NAME", help="default zone, such as Europe/Berlin (local)")
    add(
        "--lateness",
        type=parse_duration,
        metavar="LENGTH",
        help="time to wait for late reports (2s)",
    )

    add = parser.add_argument_group("publishing").add_argument
    add("--publish", metavar="PREFIX", help="of the output topics (default: streamising)")
    add("--no-publish", action="store_true", help="send no message to the broker")
    add("--format", choices=["json", "msgpack"], help="of the output (default: json)")
    add("--home-assistant", action="store_true", help="announce a device to Home Assistant")
    add("--max-bytes", type=parse_count, metavar="N", help="split a larger graph (1 MiB)")
    add("--beliefs", action="store_true", help="publish each site's probability of being on")
    add("--model", type=Path, metavar="FILE", help="for --beliefs, instead of the learned graph")
    text = "publish each site's probability of a flip within this time"
    add("--predict", type=parse_duration, metavar="LENGTH", help=text)
    add("--surprise", type=float, metavar="BITS", help="publish the flips that are this surprising")
    text = "publish the causes whenever a matching site turns on"
    add("--explain", action="append", metavar="PATTERN", help=text)
    add("--incidents", action="store_true", help="publish each flood of alarms, with its root")
    add_estimator_options(parser)
    add_scale_options(parser)
    add_export_options(parser)
    add_web_options(parser)


def run(options: argparse.Namespace) -> None:
    """Watch until SIGINT or SIGTERM."""
    if options.config:
        apply_config_file(options, options.config, add_arguments)
    if not options.dry_run:
        return _watch(options)
    # The imports take seconds, and precede the event loop's handlers. A dry run has no state.
    old_handler = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        _watch(options)
    finally:
        signal.signal(signal.SIGTERM, old_handler)


def _watch(options: argparse.Namespace) -> None:
    from streamising.cli.output.live import print_line, print_result, print_updates, run_event_loop
    from streamising.estimator import Estimator
    from streamising.live import Publisher, Queries, Watcher
    from streamising.live.preview import preview_topics
    from streamising.wire.decoder import Decoder

    check_exports(options)
    beliefs = _load_belief_option(options)
    broker, topics = _parse_broker_options(options)
    selection, settings = _build_selection(options), _build_settings(options)
    output = {"prefix": options.publish, "encoding": options.format, "max_bytes": options.max_bytes}
    output |= {"home_assistant": options.home_assistant, "enabled": not options.no_publish}
    publisher = Publisher(**{name: value for name, value in output.items() if value is not None})
    if options.dry_run:
        decoder = Decoder(selection, publisher.is_output_topic, is_held=Estimator(**settings).holds)
        return run_event_loop(preview_topics(broker, topics, decoder, print_line))
    with ExitStack() as stack:
        watcher = Watcher(
            broker,
            topics,
            settings=settings,
            selection=selection,
            publisher=publisher,
            store=options.store,
            lateness=options.lateness,
            client_id=options.client_id,
            beliefs=beliefs,
            queries=Queries(
                options.predict, options.surprise, options.explain or (), options.incidents
            ),
            cluster=stack.enter_context(connect_cluster(options)),
        )
        if is_page_requested(options):
            from streamising.web.history_file import HistoryFile
            from streamising.web.recorder import Recorder

            history_file = HistoryFile(options.store) if options.store else None
            recorder = Recorder(f"{', '.join(topics)} on {broker}", options.timezone, history_file)
            recorder.attach_watcher(watcher)
            if history_file:
                stack.callback(recorder.save_history, history_file)
            stack.enter_context(serve_page(recorder, options))
        run_event_loop(print_updates(watcher, quiet=options.json), watcher.stop)
    if options.json:
        print(json.dumps(watcher.graph.to_dict() | {"input": watcher.input}))
    else:
        print_result(watcher)
    write_exports(watcher.graph, options)


def _load_belief_option(options: argparse.Namespace) -> "bool | NoisyModel":
    from streamising.denoising import NoisyModel
    from streamising.model.storage import load_sensor_model

    if not options.model:
        return bool(options.beliefs)
    if not options.beliefs:
        raise InputError("--model is only used for beliefs. Add --beliefs, or remove --model.")
    ising_model, error_rates = load_sensor_model(options.model)
    model = NoisyModel(ising_model, error_rates or {})
    model.build_network()  # validate now, or an invalid model would fail at the first report
    return model


def _build_selection(options: argparse.Namespace) -> "Selection":
    from streamising.live import Selection

    vocabulary = build_vocabulary(options)
    return Selection(
        tuple(options.include or ()),
        tuple(options.exclude or ()),
        dict(options.rename or ()),
        tuple(options.field or ()),
        options.time_field,
        on=vocabulary.on,
        off=vocabulary.off,
        thresholds=vocabulary.thresholds,
        time_unit=options.time_unit,
        time_format=options.time_format,
        timezone=options.timezone,
        **build_payload_arguments(options),
    )


def _build_settings(options: argparse.Namespace) -> dict[str, Any]:
    settings = build_estimator_settings(options)
    if options.hold:
        return settings | {"hold": options.hold, "hold_sites": tuple(options.hold_site or ())}
    if options.hold_site:
        raise InputError("--hold-site requires a pulse length. Add one, such as --hold 30s.")
    return settings


def _parse_broker_options(options: argparse.Namespace) -> tuple["Broker", list[str]]:
    from streamising.live import Broker
    from streamising.live.mqtt.broker import VISIBLE_PASSWORD_ERROR, validate_topic_filter

    if not options.url:
        raise InputError("A broker URL is required, as in: streamising watch 'mqtt://localhost/#'")
    if options.password:
        raise InputError(VISIBLE_PASSWORD_ERROR)
    password = os.environ.get(_PASSWORD_VARIABLE) or None
    if options.password_file:
        password = options.password_file.read_text("utf-8-sig").rstrip("\r\n")
    broker, topic = Broker.from_url(
        options.url,
        ca_file=options.ca_file,
        cert_file=options.cert_file,
        key_file=options.key_file,
        username=options.username,
        password=password,
        protocol=options.mqtt or "3.1.1",
        websocket_path=options.ws_path,
    )
    topics = [validate_topic_filter(name) for name in [topic, *(options.topic or [])] if name]
    if not topics:
        raise InputError("A topic is required, in the URL or with --topic. # matches all topics.")
    return broker, topics
