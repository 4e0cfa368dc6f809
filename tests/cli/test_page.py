"""The HTML report, in Chromium."""

from __future__ import annotations

import shutil
from pathlib import Path

import pytest
from cli_support import (
    EXIT,
    HOSTILE_NAMES,
    MIB,
    THREE_PLACES,
    WHOLE_STEP,
    cometctl,
    detail,
    place,
    start,
    step,
    write,
    write_hostile,
)
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser):
    """Opens the latest report. The page may raise no error, and load nothing but itself."""
    page = browser.new_page(offline=True)
    errors, requests = [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(width=1280):
        cometctl("report", "--html", "page.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path("page.html").resolve().as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []
    assert len(requests) == 1


def write_training():
    samples = [{"event": "sample", "step": n, "measured_noise": 0.01, "planned_noise": 0.02} for n in (1, 64)]
    steps = [step(n) for n in range(1, 100)]
    write(
        "a", start(), *steps, *samples, detail(1, THREE_PLACES), *WHOLE_STEP, detail(64, THREE_PLACES), EXIT
    )


def modules(page):
    return page.locator("#layers tbody tr:visible td:first-child").all_text_contents()


@pytest.mark.parametrize("width", [1280, 375])
def test_every_part_is_drawn_and_fits(show, width):
    write_training()
    page = show(width)
    assert page.locator("#figures dd").all_text_contents()[:5] == [
        "1000 MiB",
        "\u22481.68 GiB",
        "100 MiB",
        "10 MiB",
        "10.0\u00d7",
    ]
    assert page.locator("#course path.band").count() == 6
    assert page.locator("#parts .bar span").all_text_contents()[:2] == ["weights", "100 MiB \u00b7 10%"]
    assert page.locator("#advice b").first.text_content().startswith("Saves 150 MiB")
    assert "Least memory_limit" in page.locator("#what-if").text_content()
    for chart, series in {"memory": 2, "ratio": 1, "bounds": 1, "noise": 3}.items():
        assert page.locator(f"#{chart} path.series").count() == series
    assert page.locator("#holders .bar span").all_text_contents()[:2] == [
        "layer10 Convolution.input",
        "87 MiB",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator("#ratio svg").hover()
    assert "saved over stored 10\u00d7" in page.locator("#ratio .readout").text_content()


def test_the_table_sorts_and_filters(show):
    write_training()
    page = show()
    assert modules(page) == ["layer10", "head", "layer2"]
    page.locator("#layers").get_by_role("button", name="ratio").click()
    assert modules(page) == ["layer10", "layer2", "head"]
    page.locator("#layers").get_by_role("button", name="ratio").click()
    assert modules(page) == ["head", "layer2", "layer10"]
    page.get_by_role("button", name="module").click()
    page.get_by_label("Filter the layers").fill("LAYER")
    assert modules(page) == ["layer2", "layer10"]


def test_repeated_layers_are_one_row_until_each_is_asked_for(show):
    write("a", start(), step(1), detail(1, [place(n, f"h.{n}.mlp", 9 * MIB, n * MIB) for n in (1, 2)]), EXIT)
    page = show()
    assert modules(page) == ["h.*.mlp"]
    page.get_by_label("A row for each repeat").check()
    assert modules(page) == ["h.2.mlp", "h.1.mlp"]


def test_a_released_report_has_a_page(show, monkeypatch):
    monkeypatch.setenv("LIBCOMET_REPORT_DIR", str(Path(__file__).with_name("released")))
    page = show()
    assert modules(page) and "NaN" not in page.locator("main").inner_text()


def test_names_stay_text(show):
    write_hostile()
    page = show(375)
    assert modules(page) == HOSTILE_NAMES
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_run_killed_before_its_first_step_still_has_a_page(show):
    write("a", start())
    page = show()
    assert "cut off" in page.locator("#notes").text_content()
    assert "NaN" not in page.locator("main").inner_text()
