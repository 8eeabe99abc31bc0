"""The graph's geometry, a site's view, the search, the URL and times, in headless Chromium."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import pytest
from playwright.async_api import expect
from trigger_examples import CLOSING, OPENING, TRIGGER_GRAPH

from streamising import Arrow, Edge, Graph
from streamising.cli import main
from streamising.model import random_regular
from streamising.results.activity import Activity
from streamising.results.latent_cause import LatentCause
from streamising.results.update import Anomaly, Update
from streamising.web.document import build_report_document
from streamising.web.page import write_report
from streamising.web.recorder import Recorder, Sample
from streamising.web.server import run_server

pytestmark = pytest.mark.asyncio(loop_scope="module")

FAULT_TIME = datetime(2024, 1, 15, 7, 50, tzinfo=UTC)
SITE_NAMES = ["pump", "pump2", "a pump", "valve", "fan & #1", "idle"]
# Returns a description of each label outside its box, each overlap, and each line in a third box.
FIND_VIOLATIONS_SCRIPT = """() => {
  const violations = [], frame = document.getElementById("diagram").getBoundingClientRect();
  const contains = (a, b) =>
    a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
  const overlaps = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const nodes = [...document.querySelectorAll(".node")].map((node) => ({
    name: node.querySelector("title").textContent,
    box: node.querySelector("rect").getBoundingClientRect(),
    label: node.querySelector("text").getBoundingClientRect(),
  }));
  for (const node of nodes) {
    if (!contains(frame, node.box) || !contains(node.box, node.label)) violations.push(node.name);
    for (const other of nodes) {
      if (other !== node && overlaps(node.box, other.box)) violations.push([node.name, other.name]);
    }
  }
  for (const route of document.querySelectorAll(".link[data-names] .route")) {
    const names = JSON.parse(route.parentElement.dataset.names), matrix = route.getScreenCTM();
    const others = nodes.filter(({ name }) => !names.includes(name));
    for (let distance = route.getTotalLength(); distance > 0; distance -= 4) {
      const { x, y } = route.getPointAtLength(distance).matrixTransform(matrix);
      const hit = others.find(({ box }) => overlaps(box, new DOMRect(x, y)));
      if (hit) violations.push([...names, hit.name]);
    }
  }
  return violations;
}"""


def build_graph(names, **attributes):
    sites = {name: replace(TRIGGER_GRAPH.sites["pump"], site=name) for name in names}
    return Graph(sites=sites, **attributes)


PLANT = build_graph(
    SITE_NAMES,
    time=FAULT_TIME,
    likely=(Edge("pump", "pump2", 0.7, 0.6, 0.8, 50, True),),
    arrows=(
        Arrow("pump", "valve", True, 90.0, triggers=(OPENING,), seconds_per_unit=1e-3),
        Arrow("valve", "pump", True, 40.0, triggers=(CLOSING,), seconds_per_unit=1e-3),
        Arrow("pump", "fan & #1", False, 3.0, 3, 2, 4),
    ),
    latent_causes=(LatentCause(("pump", "a pump"), (0.5, 0.5), 40.0, 30.0),),
    events=(Update("anomaly", FAULT_TIME, site="idle", anomaly=Anomaly("stuck", FAULT_TIME)),),
)


def build_recorder(graph):
    site_count, recorder = len(graph.sites), Recorder("plant")
    activity = Activity(np.zeros(site_count, np.int8))
    recorder.latest = Sample(graph, activity=activity)
    return recorder


def save_report(directory, graph):
    write_report(path := directory / "report.html", build_report_document(build_recorder(graph)))
    return path.as_uri()


async def test_no_label_or_line_covers_a_node_and_a_new_link_moves_none(page):
    names = [f"plant/north-hall/line-{k}/conveyor.motor_running" for k in range(6)]
    names += [f"{junction}/{k}" for junction in ("WWWW", "冷蔵庫") for k in range(15)]
    pairs = np.random.default_rng(0).permutation(list(combinations(names, 2)))[:50].tolist()
    arrows = [Arrow(a, b, k % 5 > 0, 50.0, 3, 2, 4) for k, (a, b) in enumerate(pairs)]
    cause = LatentCause(tuple(names[:3]), (0.5,) * 3, 40.0, 30.0)
    graph = build_graph(names, arrows=tuple(arrows[:-1]), latent_causes=(cause,))
    recorder, nodes = build_recorder(graph), page.locator("#diagram .node")
    get_positions = "(all) => all.map((node) => [node.getBBox().x, node.getBBox().y])"
    with run_server(recorder) as url:
        await page.goto(url)
        await expect(page.locator(".link[data-names]")).to_have_count(49)
        await expect(page.locator(".link.latent")).to_have_count(3)
        assert len(set(await nodes.locator("text").all_text_contents())) == len(names) + 1
        positions = await nodes.evaluate_all(get_positions)
        recorder.latest = replace(recorder.latest, graph=replace(graph, arrows=tuple(arrows)))
        await expect(page.locator(".link[data-names]")).to_have_count(50)
        assert await nodes.evaluate_all(get_positions) == positions
        assert await page.evaluate(FIND_VIOLATIONS_SCRIPT) == []

        width = (await nodes.first.bounding_box())["width"]
        await page.click("#zoom-in")
        assert (await nodes.first.bounding_box())["width"] == pytest.approx(1.6 * width, 0.01)
        await page.click("#fit")
        await nodes.first.click()
        await expect(page.locator("#detail h2")).to_have_text(names[0])
        assert await page.evaluate(FIND_VIOLATIONS_SCRIPT) == []
        await page.click("#show-all")
        await expect(nodes).to_have_count(len(names) + 1)


async def test_a_large_graph_shows_a_subset_without_overlaps_and_says_so(page, tmp_path):
    names = [f"site-{k}" for k in range(400)]
    pairs = [(a, b) for a, b, _ in random_regular(400, 3, seed=1).edges]
    edges = tuple(Edge(names[a], names[b], 0.5, 0.4, 0.6, 50, True) for a, b in pairs)
    graph = build_graph(names, likely=edges)
    graph.sites[names[-1]] = replace(graph.sites[names[-1]], anomaly="stuck")
    await page.goto(save_report(tmp_path, graph))
    shown_names = set(await page.locator(".node title").all_text_contents())
    link_count = sum({edge.a, edge.b} <= shown_names for edge in edges)
    assert names[-1] in shown_names and await page.locator(".link").count() == link_count
    await expect(page.locator("#subset")).to_contain_text(
        f"{len(shown_names)} of 400 sites and {link_count} of 600 links"
    )
    assert await page.evaluate(FIND_VIOLATIONS_SCRIPT) == []

    await page.fill("#search", min(set(names) - shown_names))
    await page.keyboard.press("Enter")
    await expect(page.locator(".node")).to_have_count(4)
    await expect(page.locator("#subset")).to_be_empty()


async def test_a_site_is_found_and_shows_both_directions(page, tmp_path):
    await page.goto(url := save_report(tmp_path, PLANT))
    await expect(page.locator("#timeline")).to_contain_text("about 2024-01-15 09:50:00 EET")
    row = page.locator("#links tbody tr", has_text="pump ↔ valve")
    await expect(row).to_contain_text("→ 2.0 s (1.9 to 2.1)← 0.50 s (0.45 to 0.55)")

    await page.fill("#search", "PUMP")
    suggestions = await page.eval_on_selector_all("option", "all => all.map((x) => x.value)")
    assert suggestions == ["pump", "pump2", "a pump"]
    await expect(page.locator("#links h2")).to_have_text("Links (3)")
    await expect(page.locator("#timeline")).to_contain_text("The search hides 1 of 1.")
    await expect(page.locator("#timeline")).not_to_contain_text("None detected")
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(f"{url}#site=pump")
    await expect(page.locator("#driven-by li")).to_contain_text(
        [
            "valveconfirmed, evidence 40off → off, delay 0.50 s (0.45 to 0.55), probability 50%",
            "unreported",
        ]
    )
    await expect(page.locator("#drives li")).to_contain_text(
        [
            "valveconfirmed, evidence 90on → on, delay 2.0 s (1.9 to 2.1), probability 94%",
            "#1unconfirmed",
        ]
    )
    await expect(page.locator("#undirected strong")).to_have_text(["pump2"])
    await expect(page.locator(".node text")).to_have_text(
        ["pump", "valve", "unreported", "valve", "fan & #1", "pump2"]
    )

    await page.locator(".node", has_text="fan").click()
    await page.reload()
    await expect(page.locator("#detail h2")).to_have_text("fan & #1")
    await page.go_back()
    await page.uncheck("#likely")
    await expect(page.locator("#drives strong")).to_have_text(["valve"])
    await expect(page.locator("#detail")).to_contain_text("2 links, and 1 hidden likely link")
    await page.goto(f"{url}#site=absent")
    await expect(page.locator("#notice")).to_contain_text("not in this graph")

    await page.set_viewport_size({"width": 360, "height": 740})
    table_box = page.locator("#links .scroll")
    assert await table_box.evaluate("(box) => box.scrollWidth <= box.clientWidth")


@pytest.mark.parametrize(
    ("options", "zone_label"), [(["--timezone", "Europe/Berlin"], " CET"), ([], "")]
)
async def test_a_report_of_several_runs_has_the_zone_and_the_end_of_its_log(
    page, tmp_path, options, zone_label
):
    rows = [
        f"{run},pump,2024-01-15 {hour}:{start}:00,2024-01-15 {hour}:{end}:00"
        for run, hour in (("a", "08"), ("b", "06"))
        for start, end in ((10, 30), (20, 25), (40, 50))
    ]
    (log := tmp_path / "log.csv").write_text("\n".join(["run,site,start,end", *rows]))
    report = tmp_path / "report.html"
    assert main(["replay", str(log), *options, "--html", str(report)]) == 0
    await page.goto(report.as_uri())
    await expect(page.locator("#source")).to_have_text(
        f"log.csv · 8 flips, up to 2024-01-15 08:50:00{zone_label}"
    )
    await expect(page.locator("#flips-note")).to_contain_text("all 8 flips")
    await expect(page.locator("#flip-axis span")).to_have_text(
        [f"2024-01-15 08:10:00{zone_label} in run 1", f"2024-01-15 06:50:00{zone_label} in run 2"]
    )
    await page.select_option("#run", label="Run 1")
    await expect(page.locator("#flip-axis")).to_contain_text(f"08:50:00{zone_label} in run 1")
    await expect(page.locator("#health")).to_contain_text("2 rows began while the site was still")
    await expect(page.locator("#health")).to_contain_text("Unused rowsNone.")
    await expect(page.locator("#summary")).not_to_contain_text("dropped")
