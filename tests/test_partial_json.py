import contextlib
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import PipelineError
from pipeline.partial_json import PartialJSON

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
    max_leaves=12,
)
texts = st.builds(json.dumps, values, ensure_ascii=st.booleans(), indent=st.sampled_from([None, 1, "\t"]))


def fed(pieces, **options):
    parser = PartialJSON(**options)
    for piece in pieces:
        parser.feed(piece)
    return parser


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


@seeded
@given(texts, st.lists(st.integers(0, 200)))
def test_any_split_gives_what_json_loads_gives(text, cuts):
    edges = [0, *sorted(cuts), None]
    parser = fed(text[start:end] for start, end in itertools.pairwise(edges))
    assert repr(parser.value) == repr(json.loads(text))
    assert parser.complete


@seeded
@given(texts)
def test_the_value_so_far_depends_only_on_the_text_so_far(text):
    parser = PartialJSON()
    for length, char in enumerate(text, 1):
        assert repr(parser.feed(char)) == repr(PartialJSON().feed(text[:length]))
        assert parser.complete == is_json(text[:length])


def test_a_short_text_is_refused_exactly_when_no_ending_makes_it_json():
    finishes = ["", "0", '"', 'n"', '":0', 'n":0', ":0", '"":0']
    closers = ["".join(each) for count in range(5) for each in itertools.product("]}", repeat=count)]
    viable = [""]
    for _ in range(4):
        candidates, viable = [text + char for text in viable for char in '[]{}:,"\\-01.e '], []
        for text in candidates:
            if any(is_json(text + finish + closer) for closer in closers for finish in finishes):
                assert fed(text).complete == is_json(text), text
                viable.append(text)
            else:
                with pytest.raises(PipelineError):
                    fed(text)


@seeded
@given(texts, st.integers(0, 60), st.sampled_from('[]{}:,"\\-0.eEtu \n\x00é'))
def test_a_damaged_text_is_complete_only_if_json_loads_takes_it(text, place, char):
    text = text[:place] + char + text[place + 1 :]
    parser = PartialJSON()
    with contextlib.suppress(PipelineError):
        parser.feed(text)
    assert parser.complete == is_json(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" ", None),
        ('{"ci', {}),
        ('{"city": ', {}),
        ('{"city": "', {"city": ""}),
        ('{"city": "Par\\u00', {"city": "Par"}),
        ('["a\\ud83d', ["a"]),
        ('["a\\ud83d\\ude00', ["a😀"]),
        ('["\\ud83d", "\\ude00x\\ud83dy', ["\ufffd", "\ufffdx\ufffdy"]),
        ("[1, -", [1]),
        ("[1, 2.", [1, 2]),
        ("[1, 2.5e", [1, 2.5]),
        ("[[], tru", [[]]),
        ('{"a": 1, "a": [{"b": null', {"a": [{"b": None}]}),
    ],
)
def test_an_unfinished_text_shows_what_has_come(text, value):
    for parser in (fed([text]), fed(text)):
        assert parser.value == value
        assert not parser.complete


@pytest.mark.parametrize("text", ["[nul1", "[NaN", "[01", "[1.e", "[-]", '["\\u12g', '["a\n', "[1,]", "{}{", "[\u0661"])
def test_text_that_cannot_become_json_is_refused_however_it_is_split(text):
    for pieces in ([text], text):
        with pytest.raises(PipelineError, match="not JSON"):
            fed(pieces)


def test_an_error_names_its_place_keeps_the_value_and_is_final():
    parser = fed(['{"a": ', "[1"])
    for piece in ("2, 3}", "]}"):
        with pytest.raises(PipelineError, match=r"expected a comma .* found '}' \(character 13\)"):
            parser.feed(piece)
    assert parser.value == {"a": [12, 3]}


def test_nesting_is_limited():
    assert fed(["[" * 200 + "]" * 200]).complete
    with pytest.raises(PipelineError, match="more than 200 deep"):
        fed(["[" * 100_000])
    with pytest.raises(PipelineError, match="more than 2 deep"):
        fed(['{"a": [['], max_depth=2)


def test_an_endless_number_is_refused():
    with pytest.raises(PipelineError, match="longer than 4300"):
        fed(["1" * 100] * 44)


def test_strings_that_were_given_out_never_change():
    parser = fed('"')
    seen = [parser.feed("ab") for _ in range(50)]
    assert seen == ["ab" * count for count in range(1, 51)]
