"""The page of `--listen`, in headless Chromium. With WEIR_SCREENSHOTS=DIR, it also saves pictures of a busy flow."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import pytest

from tests.support import browser, listening, weir
from tests.support.browser import Browser

SCORES = """
let scores = source stdin(format: json) { player: string, points: int }
let leaders = scores | keyBy player | reduce points = sum(points) | topN 25 by points
leaders | sink discard()
rejects | sink discard()
"""
SHOP = """
let sales = source stdin(format: json) {
  product: string, region: string, amount: decimal(12, 2), ts: timestamp(unit: ms)
}
| filter amount > 0

let best_sellers = sales
| keyBy product
| reduce orders = count(), revenue = sum(amount)
| topN 8 by revenue

best_sellers | sink file("best_sellers.jsonl")

sales
| watermark ts - 2s
| keyBy region
| window tumble(ts, 5s)
| reduce revenue = sum(amount)
| sink file("regions.jsonl")

rejects | sink file("rejects.jsonl")
"""
PRODUCTS = ["espresso", "flat white", "croissant", "cold brew", "bagel", "matcha", "brownie", "chai", "scone", "mocha"]
LEADERS = """[...document.querySelectorAll('[data-name="leaders"] tbody tr')].map(row => {
    const heads = [...row.closest("table").querySelectorAll("th")].map(head => head.textContent);
    return ["player", "points"].map(name => row.cells[heads.indexOf(name)].textContent);
})"""


@pytest.fixture
def tab() -> Iterator[Browser]:
    with browser.start() as tab:
        yield tab


@pytest.fixture
def running(tmp_path: Path, tab: Browser) -> Iterator[weir.Running]:
    """The flow of scores, with its page open."""
    with weir.start(weir.write_flow(tmp_path, SCORES), *listening.LISTEN) as running:
        tab.open(f"http://{listening.address(running)}/")
        yield running


def score(running: weir.Running, *scores: tuple[str, int]) -> None:
    running.feed(weir.as_lines({"player": player, "points": points} for player, points in scores))


def see_leaders(tab: Browser, *leaders: tuple[str, int]) -> None:
    wanted = json.dumps([[player, str(points)] for player, points in leaders])
    tab.until(f"JSON.stringify({LEADERS}) === JSON.stringify({wanted})")


def see(tab: Browser, selector: str, text: str) -> None:
    tab.until(f"document.querySelector({json.dumps(selector)})?.textContent.includes({json.dumps(text)})")


def test_a_leaderboard_changes_without_a_reload(running: weir.Running, tab: Browser) -> None:
    score(running, ("ada", 5), ("bob", 3))
    see_leaders(tab, ("ada", 5), ("bob", 3))
    # A float would round this one.
    score(running, ("bob", 4), ("cy", 2**53 + 1))
    see_leaders(tab, ("cy", 2**53 + 1), ("bob", 7), ("ada", 5))
    home = f"http://{listening.address(running)}/"
    assert tab.requests.count(home) == 1
    assert [url for url in tab.requests if not url.startswith((home, "data:"))] == []
    assert tab.problems == []


def test_markup_in_keys_and_rejects_stays_text(running: weir.Running, tab: Browser) -> None:
    image = '<img src="x" onerror="document.title = 1">'
    score(running, *[("<script>", 2), (image, 1)] * 5000)
    running.feed("<b>not JSON</b>\n")
    see_leaders(tab, ("<script>", 10_000), (image, 5000))
    see(tab, "#hot-keys", "<script>")
    see(tab, "#rejects", "<b>not JSON</b>")
    assert tab.evaluate("document.body.querySelectorAll('script, img, b').length") == 0
    assert tab.problems == []


def test_a_join_shows_its_table_and_its_hot_key(tmp_path: Path, tab: Browser) -> None:
    text = """let scores = source stdin(format: json) { player: string, points: int }
        let bonuses = scores | filter points < 0 | keyBy player | reduce bonus = -sum(points)
        let leaders = scores | filter points > 0 | keyBy player | maxBy points
        | join left bonuses on player == bonuses.player | select player, points = points + coalesce(bonus, 0)
        leaders | sink discard()
        scores | join semi bonuses on concat(player, "!") == bonuses.player | sink discard()"""
    with weir.start(weir.write_flow(tmp_path, text), *listening.LISTEN) as running:
        tab.open(f"http://{listening.address(running)}/")
        score(running, *[("ada", 5)] * 10_000, ("bob", 3))
        see_leaders(tab, ("ada", 5), ("bob", 3))
        score(running, ("bob", -4))
        see_leaders(tab, ("ada", 5), ("bob", 7))
        # Only the second join has this key.
        see(tab, "#hot-keys", "ada!")
        see(tab, "body", "join left bonuses")
    assert tab.problems == []


def test_a_table_is_paged_and_searched(running: weir.Running, tab: Browser) -> None:
    scores = [(f"p&{points}", points) for points in range(12, 0, -1)]
    score(running, *scores)
    see_leaders(tab, *scores[:10])
    tab.evaluate("document.querySelector('.table .next').click()")
    see_leaders(tab, *scores[10:])
    see(tab, ".table .range", "of 12")
    tab.evaluate("document.querySelector('.table select').value = 'player'")
    tab.evaluate("document.querySelector('.table input').value = 'p&7'")
    tab.evaluate("document.querySelector('.table form button').click()")
    see_leaders(tab, ("p&7", 7))


def test_the_page_says_when_the_flow_has_gone_and_keeps_its_last_rows(running: weir.Running, tab: Browser) -> None:
    score(running, ("ada", 5))
    see_leaders(tab, ("ada", 5))
    assert running.finish().code == 0
    see(tab, "#offline", "The flow has ended")
    see_leaders(tab, ("ada", 5))


def test_a_diagnosis_is_shown_and_its_stage_marked(tmp_path: Path, tab: Browser) -> None:
    flow = weir.write_flow(tmp_path, "source generate(sales, rate: 5000)\n| filter amount < 0\n| sink discard()")
    with weir.start(flow, *listening.LISTEN) as running:
        tab.open(f"http://{listening.address(running)}/")
        see(tab, "#diagnoses", "the filter on line 2 drops every row")
        see(tab, ".stage.diagnosed", "amount < 0")


def test_a_token_given_to_the_browser_reaches_every_request(tmp_path: Path, tab: Browser) -> None:
    token = "a-token-for-the-page"
    with weir.start(weir.write_flow(tmp_path, SCORES), *listening.LISTEN, env={"WEIR_LISTEN_TOKEN": token}) as running:
        tab.open(f"http://anyone:{token}@{listening.address(running)}/")
        score(running, ("ada", 5))
        see_leaders(tab, ("ada", 5))


def sales(random: Random, rows: int) -> str:
    products = random.choices(PRODUCTS, [1 / rank**2.2 for rank in range(1, len(PRODUCTS) + 1)], k=rows)
    now = time.time_ns() // 10**6
    return weir.as_lines(
        {"product": name, "region": f"r{random.randrange(400)}", "amount": random.randrange(900) / 100, "ts": now}
        for name in products
    )


def test_a_branching_plan_fits_wide_and_narrow(tmp_path: Path, tab: Browser) -> None:
    pictures = os.environ.get("WEIR_SCREENSHOTS")
    # A picture needs a longer history to plot.
    points, random = 40 if pictures else 3, Random(1)
    flow = weir.write_flow(tmp_path, SHOP.strip()).rename(tmp_path / "shop.flow")
    with weir.start(flow, *listening.LISTEN) as running:
        tab.open(f"http://{listening.address(running)}/")
        running.feed(sales(random, 5000) + '{"product": "bagel", "amount": "n/a"}\n')

        def fed_long_enough() -> bool:
            running.feed(sales(random, random.randrange(500, 1500)))
            return tab.evaluate("document.querySelector('.area')?.getAttribute('d') ?? ''").count("L") >= points

        tab.until("document.querySelector('tbody tr')")
        running.until(fed_long_enough, timeout=120)
        see(tab, '[data-name="best_sellers"]', "espresso")
        stages = tab.evaluate("fetch('status.json').then(answer => answer.json())")["stages"]
        assert tab.evaluate("document.querySelectorAll('.stage').length") == len(stages)
        assert tab.evaluate("document.querySelectorAll('#edges path').length") == sum(len(s["inputs"]) for s in stages)
        for name, width in (("wide", 1280), ("narrow", 390)):
            tab.resize(width)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            if pictures:
                tab.screenshot(Path(pictures, f"page-{name}.png"), width)
        assert tab.problems == []
