"""Removing credentials and directories from text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolore.utils.privacy import strip_credentials, strip_directories


@given(
    secret=st.text("ab@:/#?%&=+ ", max_size=5).map(lambda text: f"ZQ{text}ZQ"),
    url_template=st.sampled_from(["rtsp://ann:{}@cam:554/live", "https://ann:{}@host/a.pt?x=1"]),
)
def test_password_is_removed_entirely(secret, url_template):
    stripped = strip_credentials(url_template.format(secret))
    assert "ZQ" not in stripped and strip_credentials(stripped) == stripped


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://cam/user=a&password=ZQ&channel=1", "rtsp://cam/user=a&password=&channel=1"),
        ("see https://ZQ@host/a.pt?password=ZQ: it failed", "see https://host/a.pt: it failed"),
        ("hf://owner/repo@main/a.pt", "hf://owner/repo@main/a.pt"),
        ("http://[::1]:80/a@b.mp4", "http://[::1]:80/a@b.mp4"),
        ("C:/photos/a@b?.jpg", "C:/photos/a@b?.jpg"),
    ],
)
def test_only_credentials_are_stripped(text, expected):
    assert strip_credentials(text) == expected


def test_stripped_queries_stay_distinct_and_directories_are_removed():
    assert strip_credentials("rtsp://cam/a?channel=1") != strip_credentials("rtsp://cam/a?channel=2")
    settings = {
        "data": ["/home/ann/d", r"C:\Users\ann\e"],
        "model": "https://a:b@h/m.pt?x=1",
        "keep": ["a/b"],
    }
    assert strip_directories(settings) == {"data": ["d", "e"], "model": "m.pt", "keep": ["a/b"]}
