from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.utils import get_cwidth

from midturn.cli.lines import clip, wrap
from midturn.cli.text import printable
from midturn.cli.view import View
from midturn.core import events as ev

texts = st.text("ab \n漢\u0301\x1b", max_size=60)
widths = st.integers(2, 12)


def test_rows_break_between_words_and_keep_indentation():
    assert wrap("one two three\n\n\tfour", 8) == ["one two", "three", "", "    four"]


def test_a_word_longer_than_the_row_is_split():
    assert wrap("a bcdefghij", 4) == ["a", "bcde", "fghi", "j"]


def test_wide_characters_take_two_cells_and_break_anywhere():
    assert wrap("a 漢字漢字", 5) == ["a 漢", "字漢", "字"]


def test_clipping_marks_only_text_that_does_not_fit():
    assert [clip(text, 4) for text in ["a\nbc", "abcde", "漢字漢"]] == ["a bc", "abc…", "漢…"]


def test_no_control_character_but_tab_and_newline_is_left():
    shown = printable("".join(map(chr, range(0xA0))))
    assert [character for character in shown if not character.isprintable()] == ["\t", "\n"]


@given(texts, widths)
def test_rows_fit_and_lose_only_white_space(text, width):
    rows = wrap(text, width)
    assert all(get_cwidth(row.rstrip()) <= width for row in rows)
    assert "".join("".join(rows).split()) == "".join(printable(text).split())
    assert get_cwidth(clip(text, width)) <= width


@given(st.lists(texts), widths)
def test_an_answer_is_wrapped_the_same_however_it_arrives(pieces, width):
    view, rows = View({}), []
    for piece in pieces:
        view.apply(ev.TextDelta("turn", piece))
        rows += view.take(width)
    rows += view.live(width)[:-1]
    whole = "".join(pieces).lstrip("\n").rstrip()
    assert [row.text for row in rows] == (wrap(whole, width) if whole else [])
