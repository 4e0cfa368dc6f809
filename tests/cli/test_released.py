"""A report of format 1, and its summary, as the library and cometctl of that release wrote them."""

from __future__ import annotations

import csv
import io
import json
from pathlib import Path

from cli_support import cometctl, summary

RELEASED = Path(__file__).with_name("released")
REPORT = RELEASED / "report-1.jsonl"


def test_the_summary_keeps_every_key_and_every_figure():
    released, today = json.loads((RELEASED / "summary-1.json").read_text()), summary(REPORT)
    assert all("text" in each for each in today["advice"]) and today["advice"]
    for document in (released, today):
        del document["advice"], document["path"], document["ranks"][0]["path"]
    released["ranks"][0] = {**today["ranks"][0], **released["ranks"][0]}
    assert {key: today.get(key) for key in released} == released


def test_its_peak_is_split_as_far_as_it_can_be():
    today = summary(REPORT)
    assert set(today["peak_parts"]) == {"saved_stored", "saved_in_use", "rest"}
    assert sum(today["peak_parts"].values()) == today["peak_bytes"]


def test_it_opens_in_every_view():
    places = summary(REPORT)["places"]
    text = cometctl("report", "--all", "--each-layer", REPORT).stdout
    assert "Note: The report" not in text and all(place["module"] in text for place in places)
    assert len(list(csv.DictReader(io.StringIO(cometctl("report", "--csv", REPORT).stdout)))) == len(places)
    assert json.loads(cometctl("report", "--trace", "-", REPORT).stdout)["traceEvents"]
    assert places[0]["source"] in cometctl("report", "--html", "-", REPORT).stdout
    assert "stored, last step" in cometctl("compare", REPORT, REPORT).stdout
