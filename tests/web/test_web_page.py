"""The page and the report, driven in headless Chromium."""

from dataclasses import asdict, replace
from urllib.parse import urlsplit

import pytest
from brokers import run_watcher
from playwright.async_api import expect
from trigger_examples import TRIGGER_GRAPH

from streamising import Estimator
from streamising.cli import main
from streamising.live import Producer, Watcher
from streamising.live.mqtt.embedded_broker import run_embedded_broker
from streamising.model import from_edges, random_regular, save_model, simulate
from streamising.web.document import build_report_document
from streamising.web.history import LinkHistory
from streamising.web.page import write_report
from streamising.web.recorder import Recorder
from streamising.web.server import run_server

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT_TAGS = "<!--<script></script>{{style}}"
PLANT = from_edges([("pump", "valve", 0.8), ("valve", "fan", -0.4)])
TOKEN = "a-token-of-16-chars"
LINK_ROWS = "#links tbody tr"


def build_recorder(model, duration):
    estimator, recorder = Estimator(), Recorder("plant")
    estimator.observe_many(*simulate(model, duration))
    estimator.flush()
    recorder.record_sample(estimator, asdict(estimator.counts))
    recorder.mark_finished()
    return recorder


async def test_links_appear_live_and_a_click_shows_their_detail(page):
    recorder = Recorder("plant")
    async with run_embedded_broker() as broker:
        recorder.attach_watcher(watcher := Watcher(broker, ["plant"]))
        with run_server(recorder) as url:
            async with run_watcher(watcher), Producer(broker, "plant") as producer:
                await page.goto(url)
                await expect(page.locator("#status")).to_contain_text("Live")
                await expect(page.locator("#notice")).to_contain_text("Waiting for the first")
                await producer.send_many(PLANT.sites, *simulate(PLANT, 3000))
                await expect(page.locator("#summary")).to_contain_text("2 confirmed links")
                await expect(page.locator("#health")).to_contain_text("flips per second")
                await expect(page.locator("#flip-names li")).to_have_count(3)
                await expect(page.locator("#prediction li")).to_have_count(3)
                await page.locator(LINK_ROWS, has_text="fan").click()
                detail = page.locator("#detail")
                await expect(detail).to_contain_text("tend to be in opposite states")
                await expect(detail.locator(".chart .line")).to_have_count(2)
                await expect(detail.locator(".histogram")).to_contain_text(["Lags from"] * 2)


async def test_a_pending_timeline_does_not_deny_the_counted_flips(page):
    await page.route("**/incidents", lambda route: route.abort())
    with run_server(build_recorder(PLANT, 100)) as url:
        await page.goto(url)
        await expect(page.locator("#flips-note")).to_have_text("The timeline is not available yet.")
        await page.unroute("**/incidents")
        await expect(page.locator("#flips-note")).to_contain_text("The timeline has all")


async def test_a_report_shows_every_trigger(page, tmp_path):
    recorder = build_recorder(random_regular(4, 2, seed=1), 10)  # Supplies four sites' activity.
    history = LinkHistory().with_decision(TRIGGER_GRAPH, 917)
    recorder.latest = replace(recorder.latest, graph=TRIGGER_GRAPH, history=history)
    write_report(path := tmp_path / "report.html", build_report_document(recorder))
    await page.goto(path.as_uri())
    await expect(page.locator("#summary")).to_contain_text("2 confirmed links")
    await expect(page.locator("#summary")).to_contain_text("Rare or weak arrows may be missing")
    await expect(page.locator("#health")).not_to_contain_text("Not enough data")
    await expect(page.locator(f"{LINK_ROWS} td")).to_have_text(
        [
            *("pump → valve", "triggers", "strong 0.94", "probability 94%"),
            *("2.0 s (1.9 to 2.1)", "confirmed", "90"),
            *("valve → fan", "inhibits", "strong 0.75", "flip rate ×0.25"),
            *("10 to 30 ms", "confirmed", "30"),
        ]
    )
    await page.locator(LINK_ROWS, has_text="pump").click()
    detail = page.locator("#detail")
    await expect(detail).to_contain_text("valve turns on 2.0 s (1.9 to 2.1) after pump turns on")
    await expect(detail).to_contain_text("in 50% of 200 cases; this explains 25% of such flips.")
    await expect(detail).to_contain_text("Median delay from pump turning off to valve turning off")


async def test_the_page_recovers_after_the_server_restarts(page):
    first = build_recorder(PLANT, 2000)
    second = build_recorder(random_regular(6, 3, seed=1), 4000)
    with run_server(first, token=TOKEN) as url:
        await page.goto(f"{url}?token={TOKEN}")
        await expect(page.locator(LINK_ROWS)).to_have_count(2)
        assert page.url == url
    await expect(page.locator("#status")).to_contain_text("Disconnected")
    await expect(page.locator("#banner")).to_be_visible()
    await expect(page.locator(LINK_ROWS)).to_have_count(2)
    with run_server(second, port=urlsplit(url).port, token=TOKEN):
        await expect(page.locator("#summary")).to_contain_text("9 confirmed links")
        await expect(page.locator("#banner")).to_be_hidden()
    with run_server(second, port=urlsplit(url).port, token="another-long-token"):
        await expect(page.locator("#banner")).to_contain_text("new token")


async def test_off_loopback_the_page_works_with_its_token_and_not_without(page):
    with run_server(build_recorder(PLANT, 2000), "0.0.0.0") as address:
        parts = urlsplit(address)
        url = f"http://127.0.0.1:{parts.port}/"
        assert (await page.goto(url)).status == 401
        await page.goto(f"{url}?{parts.query}")
        assert page.url == url
        # The websocket, the timeline and the evidence each need the cookie.
        await page.locator(LINK_ROWS).first.click()
        await expect(page.locator("#flip-names li")).to_have_count(2)
        await expect(page.locator("#detail .histogram")).to_have_count(2)
        await page.context.clear_cookies()
        assert (await page.reload()).status == 401


async def test_reports_work_offline_and_do_not_parse_names_as_markup(page, tmp_path):
    model, log, report = tmp_path / "model.json", tmp_path / "log.csv", tmp_path / "report.html"
    save_model(model, from_edges([(MARKUP, SCRIPT_TAGS, 0.8), (MARKUP, "fan", -0.7)]))
    change = ["--change", "3000", MARKUP, "fan", "0"]
    assert main(["simulate", str(log), "--model", str(model), "--duration", "6000", *change]) == 0
    assert main(["replay", str(log), "--html", str(report)]) == 0
    assert main(["diff", str(log), "--split", "3000", "--html", str(tmp_path / "diff.html")]) == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.context.set_offline(True)
    detail = page.locator("#detail")

    await page.goto(report.as_uri())
    await page.locator(LINK_ROWS, has_text=SCRIPT_TAGS).click()
    for selector in ("#detail h2", "#links", "#timeline", "#flip-names", "#causes"):
        await expect(page.locator(selector)).to_contain_text(MARKUP)
    assert (await detail.locator(".chart .line").last.get_attribute("d")).count("L") > 5
    await page.locator("#timeline button").first.click()
    await expect(detail).to_contain_text("no link between these sites")
    await expect(detail).to_contain_text("Coupling, with its interval")
    await expect(page.locator(".link.broken")).to_have_count(1)
    assert await detail.locator(".chart .absent").count() > 0
    change_x = await detail.locator(".chart .change").evaluate("(line) => line.getBBox().x")
    assert change_x == pytest.approx((48 + 354) / 2, abs=15)  # Half of the time axis.
    assert await page.locator("img").count() == 0

    await page.goto((tmp_path / "diff.html").as_uri())
    await expect(page.locator("#summary")).to_contain_text("1 changed link")
    await page.locator(LINK_ROWS, has_text=MARKUP).click()
    await expect(detail).to_contain_text("broke, from −0.")
    assert await page.locator("img").count() == 0
    assert requests == [report.as_uri(), (tmp_path / "diff.html").as_uri()]


async def test_a_large_report_works_by_keyboard_at_phone_width(page, tmp_path):
    recorder = build_recorder(random_regular(1000, 3, 0.6, seed=1).with_random_signs(1), 1)
    edge = build_recorder(PLANT, 500).latest.graph.edges[0]
    sites = list((graph := recorder.latest.graph).sites)
    chain = [replace(edge, a=sites[k], b=sites[k + 1], coupling=(k + 1) / 1000) for k in range(999)]
    recorder.latest = replace(recorder.latest, graph=replace(graph, likely=tuple(chain), arrows=()))
    write_report(report := tmp_path / "report.html", build_report_document(recorder))
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(report.as_uri())
    await expect(page.locator(LINK_ROWS)).to_have_count(50)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await page.locator("#links .show-more").press("Enter")
    await expect(page.locator(f"{LINK_ROWS} button").nth(50)).to_be_focused()
    await expect(page.locator(LINK_ROWS).nth(50)).to_be_in_viewport()
    count_printed_rows = """(rows) => {
      dispatchEvent(new Event("beforeprint"));
      const rowCount = document.querySelectorAll(rows).length;
      dispatchEvent(new Event("afterprint"));
      return rowCount;
    }"""
    assert await page.evaluate(count_printed_rows, LINK_ROWS) == 999

    await page.get_by_role("button", name="Strength").focus()
    for first_row in ("+1.00", "+0.00"):
        await page.keyboard.press("Enter")
        await expect(page.locator(LINK_ROWS).first).to_contain_text(first_row)
    await page.fill("#search", "7")
    await expect(page.locator(LINK_ROWS)).to_have_count(2)
    await (row_button := page.locator(f"{LINK_ROWS} button").first).focus()
    await page.keyboard.press("Enter")
    await expect(page.locator("#detail")).to_be_focused()
    await expect(page.locator("#detail h2")).to_contain_text("7")
    await page.keyboard.press("Escape")
    await expect(row_button).to_be_focused()
    await page.fill("#search", "no such site")
    await expect(page.locator("#notice")).to_have_text("No site matches the search.")
