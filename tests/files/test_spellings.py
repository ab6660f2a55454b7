"""Dates, numbers and lists as people write them in CSV files, and the options that name a spelling."""

import re
import shlex
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from streamer.files import csv_file
from streamer.files.reader import Limits

DAYS = ["2024-04-03", "2024-03-15"]
MOMENTS = ["2024-04-03 00:05:00", "2024-03-15 18:30:00"]
PRICES = ["-7.25", "1234.50"]
ONE_WAY = [
    (["3 Apr 2024", "15 MAR 2024"], DAYS),
    (["April 3, 2024", "March 15, 2024"], DAYS),
    (["03-Apr-2024", "15-Mar-2024"], DAYS),
    (["2024/04/03", "2024/03/15"], DAYS),
    (["03/04/2024", "15/03/2024"], DAYS),
    (["4/3/2024", "3/15/2024"], DAYS),
    (["03.04.2024", "15.03.2024"], DAYS),
    (["2024-04-03", "15.03.2024"], DAYS),
    (["01/01/2024", "02/02/2024"], ["2024-01-01", "2024-02-02"]),
    (["03.04.2024 00:05", "15.03.2024 18:30"], MOMENTS),
    (["2024-04-03 00:05", "2024-03-15 18:30"], MOMENTS),
    (["4/3/2024 12:05:00 AM", "3/15/2024 6:30:00 PM"], MOMENTS),
    (["15/03/2024 18:30:00.25+01:00"], ["2024-03-15T17:30:00.25Z"]),
    (["-7,25", "1234,50"], PRICES),
    (["-7,25", "1.234,50"], PRICES),
    (["\N{MINUS SIGN}7,25", "1\N{NO-BREAK SPACE}234,50"], PRICES),
    (["-7.25", "1,234.50"], PRICES),
    (["-7.25", "1'234.50"], PRICES),
    (["1.200", "1.234,5"], ["1200", "1234.5"]),
    (["1,200", "0,5"], ["1.200", "0.5"]),
]


@pytest.fixture(autouse=True)
def survey_row_by_row(monkeypatch):
    monkeypatch.setattr(csv_file, "_SURVEY_LIMITS", Limits(rows=1))


def column(work, cells, first=0, separator=";"):
    rows = [("op", "id", "a"), *(("i", str(id), f'"{cell}"') for id, cell in enumerate(cells, first))]
    return work.write("".join(separator.join(row) + "\n" for row in rows))


def suggested(message):
    return [shlex.split(option) for option in re.findall(r"""--column '(?:[^']|'"'"')*'""", message)]


@pytest.mark.parametrize(("cells", "clean"), ONE_WAY, ids=["|".join(cells) for cells, _ in ONE_WAY])
def test_cells_that_read_only_one_way_land_as_the_clean_ones_do(work, cells, clean):
    work.run("apply", column(work, clean, separator=","), "--table", "clean", "--on", "id")
    expected = work.table("clean")["a"]
    (option,) = suggested(work.apply(column(work, cells)).err)
    assert work.table()["a"].dtype == expected.dtype != pl.String
    work.apply(column(work, cells, 10))
    work.apply(column(work, cells, 20), *option)
    assert work.table()["a"].to_list() == expected.to_list() * 3


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["15/03/2024", "03/15/2024"], ";"),
        (["15/03/2024", "31/02/2024"], ";"),
        (["15/03/2024", "soon"], ";"),
        (["15/03/24"], ";"),
        (["1.5", "1,5"], ";"),
        (["1.250", "1,5"], ";"),
        (["007,5"], ";"),
        (["10.100.200.250"], ";"),
        (["123 456 789"], ";"),
        (["1,5", "1,10"], ","),
    ],
)
def test_a_new_column_that_may_be_something_else_stays_as_written(work, cells, separator):
    assert "Column 'a' is read as text" in work.apply(column(work, cells, separator=separator)).err
    assert work.table()["a"].to_list() == cells


def test_keys_with_a_decimal_comma_stay_apart(work):
    work.apply(work.write("op;id\ni;1,1\ni;1,10\n"))
    assert work.table().rows() == [("1,1",), ("1,10",)]


TWO_WAYS = [
    ("03/04/2024", "2000-01-01", [date(2024, 4, 3), date(2024, 3, 4)]),
    ("1,200", "0.0001", [Decimal(1200), Decimal("1.2")]),
]


@pytest.mark.parametrize(("cell", "clean", "values"), TWO_WAYS)
def test_a_new_column_that_reads_two_ways_is_text_and_the_notice_gives_both(work, cell, clean, values):
    file = column(work, [cell])
    notice = work.apply(file).err
    assert "line 2 can be read in two ways" in notice
    assert work.table()["a"].to_list() == [cell]
    for number, (option, value) in enumerate(zip(suggested(notice), values, strict=True)):
        work.run("apply", file, "--table", f"t{number}", "--on", "id", *option)
        assert work.table(f"t{number}")["a"].to_list() == [value]


@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize(
    ("cell", "clean", "values"),
    [
        *TWO_WAYS,
        ("25.000", "1", [25, 25_000]),
        ("03/04/2024", "2000-01-01 10:00:00", [datetime(2024, 4, 3), datetime(2024, 3, 4)]),
    ],
)
def test_a_typed_column_that_reads_two_ways_waits_for_the_choice(work, cell, clean, values, choice):
    work.apply(column(work, [clean]))
    file = column(work, [cell], 1)
    options = suggested(work.apply(file, code=1).err)
    assert work.table().height == 1
    work.apply(file, *options[choice])
    assert work.table()["a"][1] == values[choice]


@pytest.mark.parametrize(("choice", "values"), [(0, [1250, Decimal("1.5")]), (1, [Decimal("1.25")])])
def test_one_decimal_comma_does_not_turn_other_cells_into_thousands(work, choice, values):
    work.apply(column(work, ["0.001"], separator=","))
    file = column(work, ["1.250", "1,5"], 1, ",")
    work.apply(file, *suggested(work.apply(file, code=1).err)[choice])
    assert work.table()["a"].to_list()[1:] == values


def test_a_word_among_numbers_like_1_234_changes_nothing_for_them(work):
    work.apply(column(work, ["0.01"]))
    work.apply(column(work, ["1.250", "n/a"], 1, ","))
    assert "decimals or thousands" in work.apply(column(work, ["2.250", "n/a"], 2), code=1).err
    assert work.table()["a"].to_list() == [Decimal("0.01"), Decimal("1.25")]


def test_a_new_column_of_thousands_is_read_as_its_refusal_says(work):
    file = column(work, ["1.234", "980"])
    work.apply(file, *suggested(work.apply(file, code=1).err)[1])
    assert work.table()["a"].to_list() == [1234, 980]


def test_stray_cells_of_a_typed_column_are_only_bad_records(work):
    work.apply(column(work, ["2024-01-01"]))
    notice = work.apply(column(work, ["2024-01-02", "03/04/2024", "2024-01-03"], 1)).err
    work.apply(column(work, ["03/04/2024"], 2), *suggested(notice)[0])
    work.apply(column(work, ["n/a", "15.03.2024", "31.02.2024", ""], 4))
    days = [date(2024, 1, 1), date(2024, 1, 2), date(2024, 4, 3), date(2024, 1, 3), date(2024, 3, 15), None]
    assert work.table()["a"].to_list() == days
    assert [letter["line"] for letter in work.dead_letters()] == [3, 2, 4]


def test_the_line_in_the_notice_has_room_for_all_that_the_column_holds(work):
    work.apply(column(work, ["0.125"], separator=","))
    (option,) = suggested(work.apply(column(work, ["0,5"], 1)).err)
    work.apply(column(work, ["0,375"], 2), *option)
    assert work.table()["a"].to_list() == [Decimal("0.125"), Decimal("0.5"), Decimal("0.375")]


def test_the_reading_with_a_fraction_can_widen_a_column_of_whole_numbers(work):
    work.apply(column(work, ["7"]))
    file = column(work, ["1,200"], 1)
    work.apply(file, *suggested(work.apply(file, code=1).err)[1], "--schema-evolution", "update")
    assert work.table()["a"].to_list() == [7, Decimal("1.2")]


def test_an_excluded_column_is_not_read_even_if_it_has_a_type(work):
    config = work.configure(exclude_columns=["a"], columns={"a": "date"})
    work.apply(column(work, ["03/04/2024"]), "--config", config)
    assert work.table().rows() == [(0,)]


def test_a_table_that_holds_the_column_as_text_keeps_it(work):
    work.apply(work.write("op;id;day;price\ni;1;soon;free\n"))
    work.apply(work.write("op;id;day;price\ni;2;15.03.2024;1234,50\n"), "--schema-evolution", "update")
    assert work.table().row(1) == (2, "15.03.2024", "1234,50")


def test_a_declared_spelling_is_the_only_one_besides_iso(work):
    file = column(work, ["03.04.24", "2024-03-15", "", "03.04.2024", "31.02.24"])
    work.apply(file, "--column", "a=date from %d.%m.%y")
    assert work.table()["a"].to_list() == [date(2024, 4, 3), date(2024, 3, 15), None]
    assert [letter["line"] for letter in work.dead_letters()] == [5, 6]
    assert "write it as %d.%m.%y" in work.dead_letters()[0]["reason"]


def test_a_list_is_written_as_json_and_the_reason_says_so(work):
    work.apply(work.write([{"op": "i", "id": id, "a": ["x"]} for id in (8, 9)], "first.jsonl"))
    work.apply(work.write('op,id,a\ni,1,"{a,b"\ni,2,"[],""b"":1"\ni,3,7\ni,4,\ni,5,[]\nd,9,{a}\n'))
    assert [letter["line"] for letter in work.dead_letters()] == [2, 3, 4]
    example = work.dead_letters()[0]["reason"].partition("write it as JSON, such as ")[2]
    work.apply(column(work, [example.replace('"', '""')], 1))
    assert work.table().rows() == [(1, ["a", "b"]), (4, None), (5, []), (8, ["x"])]


def test_postgres_spellings_are_read_where_the_type_is_known(work):
    lines = [
        r'i,1,t,\x00ff,"{{1,2},{NULL,-3}}","{"" a"",NULL,""null"",b c ,""\""\\""}",{\\x01}',
        r"i,2,f,\x,[0:0]={{7}},{},",
        r"i,3,t,00ff,,,",
        "i,4,t,,{{1.5}},,",
        "i,5,t,,,{a}b,",
        "i,6,t,,,,{01}",
    ]
    types = {
        "flag": "boolean",
        "raw": "binary",
        "grid": "list<list<int>>",
        "tags": "list<string>",
        "raws": "list<binary>",
    }
    options = [part for name, dtype in types.items() for part in ("--column", f"{name}={dtype}")]
    work.apply(work.write("\n".join([f"op,id,{','.join(types)}", *lines])), *options)
    assert work.table().rows() == [
        (1, True, b"\0\xff", [[1, 2], [None, -3]], [" a", None, "null", "b c", '"\\'], [b"\1"]),
        (2, False, b"", [[7]], [], None),
    ]
    assert [letter["line"] for letter in work.dead_letters()] == [4, 5, 6, 7]


def test_structs_maps_and_exact_numbers_are_read_from_json_cells(work):
    work.apply(work.write([{"op": "i", "id": 1, "s": {"n": 1}}], "first.jsonl"))
    content = 'op;id;s;m;l\ni;2;{"n":2};{"k":3};[12345678901234567.89]\ni;3;{"other":2};;\n'
    types = ["--column", "m=map<string,long>", "--column", "l=list<decimal(20,2)>"]
    work.apply(work.write(content), *types, "--schema-evolution", "update")
    assert work.table().rows()[1:] == [(2, {"n": 2}, {"k": 3}, [Decimal("12345678901234567.89")])]
    assert [letter["line"] for letter in work.dead_letters()] == [3]


def test_json_text_takes_a_spelling_and_json_numbers_stay_numbers(work):
    columns = {
        "day": "date from %Y%m%d",
        "price": "decimal(30,3) from 1.234,5",
        "seen": "list<timestamptz> FROM %d/%m/%Y %I:%M %p %z",
    }
    content = (
        '{"op":"i","id":1,"day":"20240315","price":"1.234","seen":["15/03/2024 1:30 pm +0100"]}\n'
        '{"op":"i","id":2,"day":20240315,"price":1.234,"seen":[]}\n'
        '{"op":"i","id":3,"price":12345678901234567890.123}\n'
        '{"op":"i","id":4,"price":"1.23"}\n'
        '{"op":"i","id":5,"day":2024315}\n'
    )
    work.apply(work.write(content, "a.jsonl"), "--config", work.configure(columns=columns))
    assert work.table().select("day", "price", "seen").rows() == [
        (date(2024, 3, 15), Decimal(1234), [datetime(2024, 3, 15, 12, 30, tzinfo=UTC)]),
        (date(2024, 3, 15), Decimal("1.234"), []),
        (None, Decimal("12345678901234567890.123"), None),
    ]
    assert [letter["line"] for letter in work.dead_letters()] == [4, 5]


@pytest.mark.parametrize(
    ("column_type", "remedy"),
    [
        ("date from %d.%m", "the parts of %d.%m.%Y"),
        ("date from DD.MM.YYYY", "the parts of %d.%m.%Y"),
        ("timestamptz from %d.%m.%Y %H:%M", "%H:%M:%S%z"),
        ("timestamp from %d.%m.%Y %H:%m", "twice"),
        ("time from %I:%M", "%I and %p"),
        ("date from %j %Y", "%j is unknown"),
        ("double from 1,234,5", "such as 1234,5"),
        ("string from %d.%m.%Y", "leave out `from`"),
    ],
)
def test_a_spelling_that_cannot_give_the_type_is_refused(work, column_type, remedy):
    assert remedy in work.apply(column(work, ["1"]), "--column", f"a={column_type}", code=2).err
