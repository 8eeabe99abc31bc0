"""The demo's plant in the page: lags, histories, broken links, the timeline and its causes."""

import logging
from dataclasses import asdict

import numpy as np
import pytest
from playwright.async_api import expect

from streamising import Estimator
from streamising.ingest.validation import CodedSites
from streamising.model import plant
from streamising.web import tuning
from streamising.web.document import build_report_document
from streamising.web.history_file import HistoryFile
from streamising.web.incidents import build_incidents
from streamising.web.page import write_report
from streamising.web.recorder import RecordedEstimator, Recorder

DURATION = 8 * 3600
FAULTS = plant.Faults.within(DURATION)


@pytest.fixture(scope="module")
def plant_run():
    """Return the estimator and the recorder of the plant's story."""
    recorder = Recorder("plant")
    estimator = RecordedEstimator(recorder)
    _, rng = np.random.default_rng(0).spawn(2)  # as in the demo
    for times, codes, states in plant.simulate_plant(FAULTS, DURATION, rng):
        estimator.observe_many(times, CodedSites(plant.SITES, codes), states)
        recorder.record_sample(estimator, asdict(estimator.counts))
    estimator.flush()
    recorder.record_sample(estimator, asdict(estimator.counts))
    return estimator, recorder


@pytest.fixture(scope="module")
def report_document(plant_run):
    return build_report_document(plant_run[1])


@pytest.fixture(scope="module")
def report_url(report_document, tmp_path_factory):
    path = tmp_path_factory.mktemp("plant") / "report.html"
    write_report(path, report_document)
    return path.as_uri()


@pytest.mark.asyncio(loop_scope="module")
async def test_a_link_shows_its_lags_and_its_history_past_a_break(page, plant_run, report_url):
    await page.goto(f"{report_url}#site=tank/pump&site={plant.SLOW_VALVE}")
    histogram = page.locator(".histogram", has_text="tank/pump turning on").locator("svg")
    peak_lag = float((await histogram.get_attribute("aria-label")).split()[-2])
    assert peak_lag == pytest.approx(4 * plant.SLOWDOWN_FACTOR, abs=0.8)
    await expect(histogram.locator(".fit, .baseline")).to_have_count(2)

    await expect(page.locator(".link.broken title")).to_have_text(
        f"line/conveyor → {plant.DEAD_SENSOR}"
    )
    await page.goto(f"{report_url}#site={plant.DEAD_SENSOR}")
    await page.locator("#broken button").click()
    figure = page.locator("figure", has_text="Probability that line/conveyor turning on")
    assert (await figure.locator("svg").get_attribute("aria-label")).endswith(" to 0%")
    get_fraction = "(path) => (path.getBBox().x + path.getBBox().width - 48) / (354 - 48)"
    change_fraction = await figure.locator(".change").first.evaluate(get_fraction)
    start = plant_run[1].latest.history.snapshots[0].seconds
    assert start + change_fraction * (DURATION - start) == pytest.approx(FAULTS.dead_sensor, 0.03)
    assert await figure.locator(".line").last.evaluate(get_fraction) == pytest.approx(1)


@pytest.mark.asyncio(loop_scope="module")
async def test_a_flood_opens_and_a_click_on_a_flip_shows_its_chain(page, report_url):
    await page.goto(report_url)
    causes, axis = page.locator("#causes"), page.locator("#flip-axis span")
    await page.locator("#floods button", has_text=f"from time {FAULTS.flood:g}.").click()
    await expect(causes.locator(".lead")).to_contain_text(f"root: {plant.TRIPPED_PUMP} turned on")
    names = await page.locator("#flip-names li").all_text_contents()
    assert sorted(names) == sorted(site for site in plant.SITES if site.startswith("alarm/"))

    mark = await page.locator(".marked-flip").nth(names.index("alarm/jam")).bounding_box()
    await page.mouse.click(mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2)
    await expect(causes.locator("#chain strong")).to_have_text(
        [f"{site} turned on" for site in (plant.TRIPPED_PUMP, "alarm/air_low", "alarm/jam")]
    )
    await expect(causes.locator("#chain p")).to_contain_text(["by a confirmed link"] * 2)
    await expect(page.locator("#flip-plot .cause")).to_have_count(2)

    async def read_width():
        start, end = (float(text.removeprefix("time ")) for text in await axis.all_text_contents())
        return end - start

    width = await read_width()
    await page.click("#flips-zoom-in")
    assert await read_width() == pytest.approx(width / 3, 0.01)
    await page.click("#all-flips")
    assert await read_width() == pytest.approx(DURATION, 0.01)
    await expect(page.locator("#flip-names li")).to_have_count(len(plant.SITES))


def test_every_direct_cause_and_explanation_agrees_with_the_plant(plant_run, report_document):
    estimator, document = plant_run[0], report_document["incidents"]
    sites = [document["siteNames"][code >> 1] for code in document["transitions"]]
    times = document["start"] + document["tick"] * np.cumsum(document["timeSteps"])
    assert len(sites) == estimator.counts.flips
    offsets = document["causeOffsets"]
    pairs = {(sites[flip - offset], sites[flip]) for flip, offset in enumerate(offsets) if offset}
    names = document["siteNames"]
    assert pairs & {(names[a], names[b]) for a, b in document["confirmedArrows"]} == plant.ARROWS
    for item in document["explanations"][::40]:
        expected = estimator.explain_flip(sites[item["flip"]], times[item["flip"]] + 0.001)
        assert [(sites[flip], link) for flip, link in item["steps"]] == [
            (step.site, step.link) for step in expected.chain
        ]


def test_a_live_timeline_has_the_latest_flips_and_the_prediction(plant_run, monkeypatch):
    estimator, recorder = plant_run
    monkeypatch.setattr(tuning, "LIVE_LIMITS", tuning.LIVE_LIMITS._replace(flip_count=100))
    document = build_incidents(recorder.latest, is_live=True)
    assert (len(document["transitions"]), document["flipCount"]) == (100, estimator.counts.flips)
    assert all(offset <= flip for flip, offset in enumerate(document["causeOffsets"]))
    expected = estimator.predict_flips(document["prediction"]["horizon"])
    site, probability, turns_on = document["prediction"]["sites"][0]
    name = estimator.sites[site]
    assert probability == round(expected[name], 3) == round(max(expected.values()), 3)
    assert turns_on != estimator.get_states()[name]


def test_runs_keep_their_flips_and_times_across_a_restart(tmp_path):
    estimator = RecordedEstimator(recorder := Recorder(""), initial="off")
    for start in (500.0, 100.0, 300.0):
        estimator.new_run()
        estimator.observe_many(start + np.arange(3.0), ["a", "b", "a"], [1, 1, 0])
    estimator.flush()
    recorder.record_sample(estimator, asdict(estimator.counts))
    recorder.save_history(history_file := HistoryFile(tmp_path))

    def list_runs(restarted):
        restarted.record_sample(estimator, asdict(estimator.counts))
        runs = build_incidents(restarted.latest, is_live=False)["runs"]
        return [(run["number"], run["origin"], run["firstFlip"]) for run in runs]

    assert list_runs(Recorder("", None, history_file)) == [(1, 500, 0), (2, 100, 3), (3, 300, 6)]
    assert [number for number, *_ in list_runs(Recorder(""))] == [None, 3]


def test_a_stored_history_continues_unless_it_is_foreign_or_damaged(plant_run, tmp_path, caplog):
    estimator, recorder = plant_run
    recorder.save_history(history_file := HistoryFile(tmp_path))
    restarted = Recorder("plant", None, history_file)
    restarted.record_sample(estimator, asdict(estimator.counts))
    assert restarted.latest.history.to_document() == recorder.latest.history.to_document()
    assert len(restarted.latest.history.snapshots) > 5

    (other := Estimator()).observe(0.0, "another site", True)
    assert not history_file.read_history(other)[0].snapshots
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    with caplog.at_level(logging.WARNING):
        assert not history_file.read_history(estimator)[0].snapshots
    assert "starts a new history" in caplog.text
