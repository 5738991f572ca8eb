import csv
import io

import pytest

from crossteach.reports import verdicts
from crossteach.studies.statistics import summarise
from crossteach.tables import Table, comparison_table


def runs(*ap50, target_bn=(0, 0, 0)):
    def scores(value):
        return {split: {"ap50": value, "ap": value / 2, "rule": "coco"} for split in ("source_val", "target_val")}

    return [
        {
            "seed": seed,
            "final": scores(own),
            "delivered": scores(own),
            "target_bn": scores(bn),
            "selection": {"candidates": []},
        }
        for seed, (own, bn) in enumerate(zip(ap50, target_bn, strict=False))
    ]


def test_means_intervals_and_the_gap_match_a_hand_calculation():
    result = summarise(
        {"source-only": runs(20, 22, 24, target_bn=(30, 30, 30)), "oracle": runs(60, 62, 64), "ht": runs(41, 44, 47)}
    )
    assert [row["name"] for row in result["rows"]] == ["source-only", "target_bn", "ht", "oracle"]
    ht = result["rows"][2]
    assert ht["ap50"] == {"mean": 44, "sd": 3}
    # The differences are 21, 22 and 23, and t(0.975, 2) is 4.303.
    assert ht["versus"]["source-only"] == {"mean": 22, "margin": pytest.approx(4.303 / 3**0.5, abs=1e-3)}
    assert ht["gap_closed"] == pytest.approx(55)
    table = comparison_table({**result, "warnings": []})
    assert table.rows[2] == ["ht", "3", "44.0 ± 3.0", "22.0 ± 1.5", "+22.0 ± 2.5", "+14.0 ± 7.5", "55%"]
    assert verdicts.of_comparison(result)[0] == "Adaptation helped, and ht most."


def test_a_gain_within_its_interval_is_not_called_one():
    result = summarise({"source-only": runs(20, 20, 20), "vt": runs(15, 30, 30)})
    assert verdicts.of_comparison(result)[0] == "No method clearly beat the baseline."
    assert result["rows"][2]["gap_closed"] is None


def test_a_gain_that_the_targets_size_alone_gives_is_not_the_methods():
    baseline = runs(20, 20, 20)
    for run, resized in zip(baseline, runs(50, 50), strict=False):  # the third seed kept the source's size
        run["target_zoom"] = resized["final"]
    result = summarise({"source-only": baseline, "vt": runs(50, 50, 20)})
    assert result["rows"][2]["seeds"] == {0: 50, 1: 50, 2: 20}
    assert comparison_table({**result, "warnings": []}).rows[3][-1] == "+0.0 ± 0.0"
    assert verdicts.of_comparison(result)[0] == "No method clearly beat the baseline."


def test_nor_is_one_that_turning_its_images_gives():
    baseline = runs(7, 7, 7, target_bn=(30, 30, 30))
    for run in baseline:
        run["target_turn"] = runs(40)[0]["final"]
    result = summarise({"source-only": baseline, "vt": runs(40, 40, 40)})
    headline, [grounds] = verdicts.of_comparison(result)
    assert headline == "No method clearly beat the baseline." and "best baseline is target_turn" in grounds


def test_a_runs_verdict_says_what_the_turn_gave():
    rows = {"burn_in": 7, "target_turn": 34, "target_bn": 41, "final": 51, "delivered": 51}
    result = {row: runs(ap50)[0]["final"] for row, ap50 in rows.items()}
    result |= {"method": "bridge", "chosen": {"adapt.target_turn": "90"}}
    _, grounds = verdicts.of_run({**result, "selection": {"row": "final", "reason": "", "candidates": []}})
    assert "upright gives 34.0" in grounds[0] and "90° clockwise" in grounds[-1]


def test_text_stays_text_in_every_form():
    name = "=a|b_<i>\\&%\n*"
    table = Table(["Name", "AP"], [[name, "-1 ± 2"]], [], [{"name": name, "ap": -1}])
    assert table.markdown().splitlines()[2] == r"| =a\|b\_\<i\>\\\&% \* | -1 ± 2 |"
    assert r"=a|b\_\textless{}i\textgreater{}\textbackslash{}\&\% * & -1 $\pm$ 2 \\" in table.latex()
    assert list(csv.reader(io.StringIO(table.csv()))) == [["name", "ap"], [f"'{name}", "-1"]]
