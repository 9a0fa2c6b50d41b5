import pytest

import pipeline


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\uDE00 rest", "\ufffd rest"),
        (rb"\ud83d\ud83d\ude00\ude00", "\ufffd\U0001f600\ufffd"),
        (rb"\\ud83d \\\ud83d \\ud83d\ude00", "\\ud83d \\\ufffd \\ud83d\ufffd"),
    ],
)
def test_half_a_character_in_a_body_becomes_a_replacement_character(escaped, text):
    request = pipeline.parse_request(b'{"messages": [{"role": "user", "content": "%b"}]}' % escaped, "chat")
    assert request.messages[0].parts[0].text == text
