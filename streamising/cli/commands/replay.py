"""The ``streamising replay`` command."""

import argparse
import atexit
import gc
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamising.cli.options import estimator as estimator_options
from streamising.cli.options import web as web_options
from streamising.cli.options.export import add_export_options, check_exports, write_exports
from streamising.cli.options.log import add_log_options, open_logs
from streamising.cli.options.paths import check_output_conflicts
from streamising.cli.options.values import parse_count
from streamising.cli.output.input_summary import build_reading_json, describe_input
from streamising.common.formatting import format_count
from streamising.errors import InputError
from streamising.logs.files import is_spike_directory

if TYPE_CHECKING:
    from streamising.cluster import Cluster
    from streamising.estimator import Estimator
    from streamising.logs import LogReader
    from streamising.results.graph import Graph
    from streamising.results.update import Update
    from streamising.web.recorder import Recorder

SUMMARY = "Learn the graph from logs of on/off signals."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "logs",
        type=Path,
        nargs="+",
        metavar="LOG",
        help="CSV, JSON, Parquet, a workbook or a VCD file, such as a table of time,site,state; "
        "- for standard input; or the directory of a Kilosort sorting or of a --store",
    )
    add_log_options(parser)
    estimator_options.add_estimator_options(parser)
    estimator_options.add_scale_options(parser)
    add_export_options(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print one JSON object, not tables")
    output.add_argument(
        "--top",
        type=parse_count,
        default=30,
        metavar="N",
        help="the maximum number of rows in a table (default: 30)",
    )
    output.add_argument(
        "--updates", type=Path, metavar="FILE", help="write every update to FILE as JSON Lines"
    )
    output.add_argument(
        "--store", type=Path, metavar="DIR", help="create a store that watch can resume from"
    )
    output.add_argument(
        "--truth", type=Path, metavar="MODEL.json", help="compare the result with this true model"
    )
    web_options.add_html_option(output)
    web_options.add_web_options(parser)


@dataclass(frozen=True)
class _ReplayResult:
    estimator: "Estimator"
    graph: "Graph"
    input_json: dict[str, Any]
    input_summary: list[str]


def run(options: argparse.Namespace) -> None:
    """Read the logs to their end, then print what was learned."""
    check_exports(options)
    web_options.check_report_path(options)
    check_output_conflicts(options, "updates")
    if not (options.html or web_options.is_page_requested(options)):
        return _replay_and_print(options, None)
    from streamising.web.history_file import HistoryFile
    from streamising.web.recorder import Recorder

    title = _format_log_names([Path(log.resolve().name) for log in options.logs])
    history_file = HistoryFile(options.logs[0]) if _is_store(options.logs) else None
    recorder = Recorder(title, options.timezone, history_file)
    if not web_options.is_page_requested(options):
        return _replay_and_print(options, recorder)
    with web_options.serve_page(recorder, options):
        _replay_and_print(options, recorder)
        web_options.wait_for_interrupt()


def _format_log_names(logs: list[Path]) -> str:
    first_log, *other_logs = logs
    return str(first_log) + f" and {format_count(len(other_logs), 'more file')}" * bool(other_logs)


def _is_store(logs: list[Path]) -> bool:
    return len(logs) == 1 and logs[0].is_dir() and not is_spike_directory(logs[0])


def _replay_and_print(options: argparse.Namespace, recorder: "Recorder | None") -> None:
    is_store = _is_store(options.logs)
    with ExitStack() as stack:
        stack.enter_context(_reduce_gc_frequency())
        # Open the logs first, so that they are read while the numerical modules load.
        reader = None if is_store else stack.enter_context(open_logs(options.logs, options))
        from streamising.model import compare, load_model

        truth = load_model(options.truth) if options.truth else None
        if options.store:
            from streamising.live.feed_processor import FeedProcessor
            from streamising.live.storage.store import Store

            if reader and not reader.has_signs:
                raise InputError(f"--store needs states. {reader.contents.sign_advice}")
            store = stack.enter_context(Store(options.store))
            store.require_empty()
        cluster = stack.enter_context(estimator_options.connect_cluster(options))
        if reader:
            result = _replay_log(reader, options, recorder, cluster)
        else:
            result = _replay_store(options, cluster)
        if options.store:
            store.write_initial_checkpoints(FeedProcessor(result.estimator))
    if recorder:
        recorder.record_sample(result.estimator, result.input_json["input"], result.input_summary)
        recorder.mark_finished()
    if recorder and options.store:
        from streamising.web.history_file import HistoryFile

        recorder.save_history(HistoryFile(options.store))
    if recorder and options.html:
        from streamising.web.document import build_report_document
        from streamising.web.page import write_report

        write_report(options.html, build_report_document(recorder))
    comparison = compare(result.graph, truth) if truth else None
    if options.json:
        truth_json = {"truth": comparison.to_dict()} if comparison else {}
        print(json.dumps({**result.graph.to_dict(), **result.input_json, **truth_json}))
        return write_exports(result.graph, options)
    from streamising.cli.output.graph import print_result

    title = f"Read {_format_log_names(options.logs)}"
    print_result(title, result.input_summary, result.graph, comparison, options.top)
    write_exports(result.graph, options)


def _replay_log(
    log: "LogReader",
    options: argparse.Namespace,
    recorder: "Recorder | None",
    cluster: "Cluster | None",
) -> _ReplayResult:
    from streamising.cli.output.progress import show_progress
    from streamising.estimator import Estimator
    from streamising.logs import input_counts, replay

    settings = estimator_options.build_estimator_settings(options)
    if recorder:
        from streamising.web.recorder import RecordedEstimator

        estimator: Estimator = RecordedEstimator(recorder, **settings)
    else:
        estimator = Estimator(**settings)
    estimator.run_on(cluster)
    with show_progress("Learning") as set_progress:
        Estimator().observe(0.0, 0, True)  # Initialize Numba while the log is still being read.
        has_signs = log.has_signs  # Raises for an invalid log, before --updates is truncated.
        if recorder:
            recorder.has_signs = has_signs
            recorder.set_log_times(in_utc=log.contents.in_utc)
        with _open_update_writer(options.updates) as write_updates:
            for updates in replay(log, estimator):
                write_updates(updates if has_signs else [update.unsigned() for update in updates])
                set_progress(log.fraction_read)
    graph = estimator.graph() if has_signs else estimator.graph().unsigned()
    counts = input_counts(log, estimator)
    if recorder:
        recorder.set_log_times(in_utc=log.contents.in_utc, end_time=log.contents.span[1])
    input_json = {"input": counts, "reading": build_reading_json(log.contents)}
    input_summary = describe_input(log.contents, counts, options.window)
    return _ReplayResult(estimator, graph, input_json, input_summary)


def _replay_store(options: argparse.Namespace, cluster: "Cluster | None") -> _ReplayResult:
    from streamising.cli.output.graph import describe_feed
    from streamising.live import read_store

    processor = read_store(options.logs[0])
    estimator = processor.estimator
    estimator.run_on(cluster)
    if settings := estimator_options.build_estimator_settings(options):
        estimator.configure(**settings)
    with _open_update_writer(options.updates) as write_updates:
        write_updates(numbered.update for numbered in processor.feed.outbox)
        write_updates(processor.drain_buffer() + estimator.flush())
    counts = processor.get_input_counts()
    return _ReplayResult(estimator, estimator.graph(), {"input": counts}, describe_feed(counts))


@contextmanager
def _reduce_gc_frequency() -> Iterator[None]:
    """Collect garbage rarely: scanning Numba's long-lived objects costs 25% of a short replay."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # Skips the collections at interpreter exit.
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _open_update_writer(path: Path | None) -> Iterator[Callable[[Iterable["Update"]], None]]:
    if path is None:
        yield lambda _: None
        return
    with path.open("w", encoding="utf-8") as file:
        yield lambda updates: file.writelines(json.dumps(u.to_dict()) + "\n" for u in updates)
