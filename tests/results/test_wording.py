import random

import pytest

from shiftsweep.names import short_names, text_width
from shiftsweep.results.report.templating import prose
from shiftsweep.wording import amount, list_names

WARDS = [f"架空医療法人あおぞら会 みどり丘総合医療センター 内科 第{number}病棟 外来" for number in "一二"]


def test_long_names_keep_the_word_in_which_they_differ():
    assert short_names([*WARDS, "東京"], 24) == ["架空医療…第一病棟 外来", "架空医療…第二病棟 外来", "東京"]
    assert short_names(["north wing of the General Hospital", "south wing of the General Hospital"], 12) == [
        "north wing …",
        "south wing …",
    ]
    assert "first" in list_names(["x" * 200 + " first " + "y" * 200, "x" * 200 + " second " + "y" * 200])


def test_any_names_get_labels_that_fit_and_differ():
    chance = random.Random(100)
    for _ in range(300):
        parts = ["ward " * 5, "病棟" * 9, "a", "b", " ", "…"]
        names = ["".join(chance.choices(parts, k=chance.randint(0, 6))) for _ in range(chance.randint(1, 12))]
        width = chance.randint(10, 40)
        labels = short_names(names, width)
        assert len(set(labels)) == len(set(names)) == len(set(zip(names, labels, strict=True)))
        assert max(map(text_width, labels)) <= width


@pytest.mark.parametrize(
    ("value", "text"),
    [(63098.4, "63,098"), (2.5e9, "2,500,000,000"), (100.0, "100"), (-0.25, "-0.25"), (2e-5, "0.00002"), (-0.0, "0")],
)
def test_an_amount_is_written_out(value, text):
    assert amount(value) == text


def test_backticks_become_code_but_for_those_in_a_users_name():
    text = "It's `lr: <1>` at 'a `b` c', or the site's `keep`."
    assert prose(text).unescape() == "It's <code>lr: <1></code> at 'a `b` c', or the site's <code>keep</code>."
    assert "<1>" not in prose(text)
