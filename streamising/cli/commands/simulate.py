"""``streamising simulate``."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from streamising.cli.options.model import add_model_options, build_schedule
from streamising.cli.options.paths import check_no_overwrite
from streamising.cli.options.values import parse_count, parse_duration
from streamising.cli.output.formatting import escape_unprintable
from streamising.common.formatting import format_count

if TYPE_CHECKING:
    from streamising.model import SimulatedReports

SUMMARY = "Write the log of a simulated system, and its true model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "log", type=Path, metavar="LOG", help="the CSV file to write; gzip if it ends in .gz"
    )
    parser.add_argument(
        "--truth",
        type=Path,
        metavar="MODEL.json",
        help="where to write the true model (default: log.truth.json for log.csv)",
    )
    parser.add_argument(
        "--duration",
        type=parse_duration,
        default=5000.0,
        metavar="LENGTH",
        help="how long to simulate, such as 500 or 2h (default: 5000)",
    )
    parser.add_argument(
        "--seed", type=parse_count, default=0, help="random seed of model and flips (default: 0)"
    )
    add_model_options(parser)


def run(options: argparse.Namespace) -> None:
    """Write the log and the true model, and print a summary of each."""
    import numpy as np

    from streamising.cli.output.progress import show_progress
    from streamising.logs import write_log
    from streamising.logs.files import check_csv_name
    from streamising.model import save_model, simulate_chunks

    log_path: Path = options.log
    log_stem = Path(log_path.name.removesuffix(".gz")).stem
    truth_path = options.truth or log_path.parent / f"{log_stem}.truth.json"
    check_no_overwrite(log_path, {"the --model file": options.model})
    check_no_overwrite(truth_path, {"the --model file": options.model, "the log": log_path})
    check_csv_name(log_path)
    model_rng, flip_rng = np.random.default_rng(options.seed).spawn(2)
    schedule = build_schedule(options, model_rng, options.duration)
    model = schedule.first
    save_model(truth_path, schedule)
    with show_progress("Simulating") as show_fraction:

        def iter_chunks() -> Iterator["SimulatedReports"]:
            for chunk in simulate_chunks(schedule, options.duration, seed=flip_rng):
                show_fraction(chunk.times[-1] / options.duration)
                yield chunk

        flip_count = write_log(log_path, iter_chunks(), model.sites) - model.size
    flips_text, sites_text = format_count(flip_count, "flip"), format_count(model.size, "site")
    edges_text = format_count(len(model.pairs), "edge")
    print(f"Wrote {flips_text} of {sites_text} to {escape_unprintable(log_path)}")
    print(f"Wrote the true model, with {edges_text}, to {escape_unprintable(truth_path)}")
