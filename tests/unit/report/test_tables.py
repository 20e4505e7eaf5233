import pytest

from yolore.report.tables import NO_VALUE, format_agreement, format_interval, format_percent


@pytest.mark.parametrize(
    ("interval", "expected"), [((0.519, 0.601), "51-61"), ((0.29, 0.56), "29-56"), (None, NO_VALUE)]
)
def test_format_interval_rounds_outwards_except_for_float_error(interval, expected):
    assert format_interval(interval) == expected


def test_format_percent_distinguishes_zero_from_no_value():
    assert [format_percent(0), format_percent(None), format_percent(0.123, "+")] == ["0.0", NO_VALUE, "+12.3"]


def test_format_agreement_gives_percentage_and_total():
    assert format_agreement((900, 1200)) == "75% of 1,200"
