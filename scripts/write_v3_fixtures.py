"""Write the version 3 checkpoints in tests/persistence/stored, with their expected results.

It must be run with release 078161e, the last one that writes version 3:

    PYTHONPATH=CHECKOUT_OF_078161e python scripts/write_v3_fixtures.py OUTPUT_DIRECTORY

For each NAME it writes NAME.estimator or NAME.store, NAME.json with the results of that release,
and NAME.npz with the reports that follow the checkpoint. All data are synthetic. The estimators use
only the public interface. The store needs that release's internals to reproduce a crash.
"""

import json
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import numpy as np

from streamising import Estimator
from streamising.live import Selection, read_store
from streamising.model import Metropolis, Schedule, from_edges, save_model, simulate
from streamising.wire import batch_message

EPOCH_TIME = 1_800_000_000.0
SITES = np.array([f"s{index}" for index in range(10)])
RING = [(f"s{index}", f"s{(index + 1) % 10}", 0.7 * (-1) ** index) for index in range(10)]
MODEL = from_edges(RING, SITES.tolist())
REWIRED_MODEL = from_edges([*RING[1:], ("s0", "s3", 0.9)], SITES.tolist())


def simulate_reports(system, duration, seed):
    times, site_indices, states = simulate(system, duration, seed=seed)
    return times, SITES[site_indices], states.astype(np.int8)


def select_reports(reports, index):
    return tuple(column[index] for column in reports)


def split_reports(reports, time):
    return select_reports(reports, reports[0] < time), select_reports(reports, reports[0] >= time)


def merge_reports(*feeds):
    reports = tuple(np.concatenate(column) for column in zip(*feeds, strict=True))
    return select_reports(reports, np.argsort(reports[0], kind="stable"))


def build_window_fixture():
    """A window, three runs, wall-clock times and method="both"."""
    estimator = Estimator(window=1500, alpha=0.02, method="both")
    for run in range(3):
        times, sites, states = simulate_reports(MODEL, 700 if run < 2 else 1700, seed=run)
        past, future = split_reports((times, sites, states), 700)
        start = np.datetime64("2026-03-02T08:00", "us") + np.timedelta64(run, "D")
        past, future = (
            (start + (times * 1e6).astype("timedelta64[us]"), sites, states)
            for times, sites, states in (past, future)
        )
        estimator.new_run()
        estimator.observe_many(*past)
    return estimator, future


def build_alarm_fixture():
    """Point events in a cascade: arrows, context, and reports pending in debounce and hold."""
    rng, duration = np.random.default_rng(0), 24_000

    def draw_events(rate, cause=()):
        triggered = np.array([time + rng.exponential(0.7) for time in cause if rng.random() < 0.7])
        times = np.concatenate([rng.uniform(0, duration, int(rate * duration)), triggered])
        return times[times < duration]

    events = {"pump": draw_events(0.03), "door": draw_events(0.02)}
    events["valve"] = draw_events(0.005, events["pump"])
    events["tank"] = draw_events(0.005, events["valve"])
    feeds = [
        (times, np.full(len(times), f"alarm/{name}"), np.ones(len(times), np.int8))
        for name, times in events.items()
    ]
    for name, mean_dwell in (("shift", 500), ("fan", 15)):
        times = np.cumsum(rng.exponential(mean_dwell, int(0.9 * duration / mean_dwell)))
        feeds.append((times, np.full(len(times), name), np.arange(1, len(times) + 1) % 2))
    reports = merge_reports(*feeds)
    past, future = split_reports(reports, np.sort(events["pump"])[480] + 1e-6)
    estimator = Estimator(
        initial="off", debounce=0.3, hold=2, hold_sites=["alarm/*"], context=["shift"]
    )
    estimator.observe_many(*past)
    assert estimator.counts.waiting and any(arrow.confirmed for arrow in estimator.graph().arrows)
    return estimator, future


def build_fault_fixture():
    """A change of couplings, a stuck sensor, a duplicate site and candidates."""
    reports = simulate_reports(Schedule(MODEL, {2000: REWIRED_MODEL}), 7500, seed=1)
    times, sites, _ = reports
    reports = select_reports(reports, (sites != "s7") | (times < 4300) | (times > 5700))
    times, sites, states = select_reports(reports, reports[1] == "s5")
    past, future = split_reports(
        merge_reports(reports, (times, np.full(len(times), "copy"), states)), 5200
    )
    pairs = [(f"s{a}", f"s{(a + step) % 10}") for a in range(10) for step in (1, 2, 3)]
    estimator = Estimator(candidates=[*pairs, ("s5", "copy"), ("s1", "absent")])
    estimator.observe_many(*past)
    graph = estimator.graph()
    assert graph.sites["s7"].anomaly == "stuck" and any(event.change for event in graph.events)
    assert any(check.kind == "copies" for check in graph.checks)
    return estimator, future


def build_cycles_fixture():
    """method="cycles", integer sites, and flips evicted by max_flips."""
    past, future = split_reports(tuple(simulate(MODEL, 6500, seed=2)), 5000)
    estimator = Estimator(method="cycles", max_flips=10_000, detect_changes=False)
    estimator.observe_many(*past)
    estimator.flush()
    assert estimator.counts.forgotten and estimator.graph().edges
    return estimator, future


def build_unreported_fixture():
    """Updates not yet returned: changing debounce releases reports that trigger a decision."""
    reports = simulate_reports(MODEL, 1200, seed=3)
    estimator, rows = Estimator(debounce=0.05), enumerate(zip(*reports, strict=True))
    decision_index = next(index for index, row in rows if estimator.observe(*row) and index > 900)
    estimator = Estimator(debounce=0.05)
    estimator.observe_many(*select_reports(reports, slice(decision_index)))
    estimator.configure(debounce=0.01)
    return estimator, select_reports(reports, slice(decision_index, None))


def describe_estimator(estimator):
    graph, counts = estimator.graph().to_dict(), asdict(estimator.counts)
    return {"graph": graph, "counts": counts, "settings": estimator.settings}


def describe_continuation(estimator, future):
    updates = estimator.observe_many(*future) + estimator.flush()
    return {"updates": [update.to_dict() for update in updates], **describe_estimator(estimator)}


def write_results(path, expected, future):
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    np.savez_compressed(path, **dict(zip(("times", "sites", "states"), future, strict=True)))


def write_estimator(path, estimator, future):
    estimator.save(path.with_suffix(".estimator"))
    expected = describe_estimator(estimator)
    unreported = Estimator.load(path.with_suffix(".estimator")).snapshot().unreported
    expected["unreported"] = [update.to_dict() for update in unreported]
    assert unreported or "unreported" not in path.name
    write_results(path, expected | {"next": describe_continuation(estimator, future)}, future)


def write_store(path):
    """A crash with held reports, unpublished updates, and a change in the journal's tail."""
    monitor = import_module("streamising.live.monitor").Monitor(Estimator(method="both"))
    store = import_module("streamising.live.store").Store(path.with_suffix(".store"))
    wire = import_module("streamising.wire.decoder")
    selection = Selection(
        exclude=("debug/*",), rename={"home/door": "door"}, thresholds={"*/power": 5.0}
    )
    decoder, feed = wire.Decoder(selection, lambda _: False), monitor.feed
    feed.selection, feed.sequencer.lateness = repr(selection), 4.0
    times, site_indices, states = simulate(Schedule(MODEL, {1700: REWIRED_MODEL}), 3800, seed=4)
    reports = EPOCH_TIME + times, site_indices, states

    def apply_record(items, now, flush=False):
        record = decoder.decode(items, now)[0]
        record.flush = flush
        store.journal.append(record)
        feed.outbox += monitor.apply(record)

    def describe_monitor():
        outbox = [update.to_dict() for update in feed.outbox]
        counts = {"position": feed.position, "input": monitor.input_counts(), "outbox": outbox}
        return describe_estimator(monitor.estimator) | counts | {"identity": feed.identity}

    with store:
        store.start(monitor)
        for sequence in range(56):
            now = EPOCH_TIME + 50 * (sequence + 1)
            batch = select_reports(reports, (now - 50 <= reports[0]) & (reports[0] < now))
            payload = batch_message("plant", sequence, MODEL.sites, *batch)
            items = [wire.Message("plant", payload, now, packet_id=sequence + 1)]
            if sequence % 10 == 9:
                devices = {"home/door": b"ON", "home/fan": b'{"power": 7}', "home/heat": b"21.5"}
                devices |= {"debug/led": b"ON", "shed/availability": b"offline"}
                items += [wire.Message(*device, now, qos=0) for device in devices.items()]
                items += [wire.Message("shed2/lamp", b"OFF", now, retained=True), wire.Gap(False)]
            if sequence != 27:
                apply_record(items, now, flush=sequence % 4 == 1)
            if sequence in (25, 29):
                del feed.outbox[:-3]
                store.checkpoint(monitor)
                expected = describe_monitor()
                assert expected["input"]["held"] and feed.outbox
    (store.folder / "lock").unlink(missing_ok=True)
    assert read_store(store.folder).input_counts() == monitor.input_counts()
    assert any(numbered.update.change for numbered in feed.outbox[3:])
    future = select_reports(reports, reports[0] >= now)
    write_results(path, expected | {"next": describe_monitor()}, future)


def write_models(directory):
    errors = {"s1": import_module("streamising.model.storage").ErrorRates(0.01, 2.0)}
    model = from_edges(RING[:2], fields=[0.1, 0, -0.2], clocks=[1, 2, 3], dynamics=Metropolis())
    changed_model = from_edges(RING[:1], list(model.sites))
    save_model(directory / "v1-schedule.model", Schedule(model, {50: changed_model}))
    save_model(directory / "v1-sensors.model", model, errors)


def main(directory):
    write_estimator(directory / "v3-window", *build_window_fixture())
    write_estimator(directory / "v3-alarms", *build_alarm_fixture())
    write_estimator(directory / "v3-faults", *build_fault_fixture())
    write_estimator(directory / "v3-cycles", *build_cycles_fixture())
    write_estimator(directory / "v3-unreported", *build_unreported_fixture())
    write_store(directory / "v3-crashed")
    write_models(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
