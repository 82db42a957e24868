"""Whatever a parser is given, it returns the right value or raises `InputError`."""

import io
import json
import sqlite3
from contextlib import closing, suppress
from datetime import date

import av
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ivfkit
from ivfkit import InputError
from ivfkit.domain.columns import STANDARD, Column
from ivfkit.domain.grade_notation import parse_grade_notation
from ivfkit.io.images import read_image
from ivfkit.io.recordings.discovery import Recording, find_recordings
from ivfkit.io.recordings.image_sequences import ImageSequenceFrames, parse_frame_name
from ivfkit.io.recordings.timing import TimingOptions
from ivfkit.io.tables.reader import open_table, read_table
from ivfkit.ranking.policy import parse_policy

PICTURE = (np.indices((32, 48)).sum(0) * 3).astype(np.uint8)
KINDS = ("number", "count", "flag", "category", "label", "date")


def join_pieces(*pieces, max_count=6):
    """Near misses find more than random text does."""
    piece = st.sampled_from(pieces) | st.characters(codec="utf-8")
    return st.lists(st.one_of(*[st.sampled_from(pieces)] * 4, piece), max_size=max_count).map(
        "".join
    )


CELLS = join_pieces(
    *"0129.,-+:/%e' <=٣²", "000", "12", "2024", "Jan", "inf", "nan", "1e999", "h", "yes"
)
GRADES = join_pieces(*"0123468ABCDabc-+/ ,.GI٣", "BL", " cells", "MOR", "early")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def cell(text, column):
    return read_table({"x": [text]}, [column.at("x")]).frame.item()


@given(st.lists(GRADES, min_size=20, max_size=20))
def test_a_grade_has_only_the_parts_that_were_written(texts):
    for text in texts:
        with suppress(InputError):
            grade = parse_grade_notation(text)
            for letter in {grade.icm, grade.te} - {None}:
                assert "DCBA"[int(letter)] in text.upper()
            assert grade.expansion in (None, 1) or str(grade.expansion) in text


@given(
    st.integers(1, 6),
    st.lists(st.sampled_from("ABCD"), min_size=2, max_size=2),
    st.sampled_from(["{}{}{}", "{} {} {}", "BL{}{}{}", "{}{}-{}+", "{}-{}{}", " {},{},{} "]),
    st.sampled_from([str.upper, str.lower]),
)
def test_a_grade_is_the_same_in_every_spelling(expansion, letters, form, case):
    grade = parse_grade_notation(case(form.format(expansion, *letters)))
    assert (grade.expansion, grade.icm, grade.te) == (expansion, *map("DCBA".index, letters))


@given(st.lists(CELLS, min_size=1, max_size=25))
def test_any_cells_are_read_or_listed(cells):
    table = open_table({"x": cells, "id": range(len(cells))})
    for column in (table.infer_column("x"), STANDARD["t2"], *(Column("x", kind) for kind in KINDS)):
        with suppress(InputError):
            values = table.read([column.at("x")], skip_bad_rows=True).frame[:, 0]
            assert not values.dtype.is_float() or values.is_finite().all()


@given(
    st.decimals(-(10**7), 10**7, places=2),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,", "_.", "_,"]),
)
def test_a_number_is_the_same_under_every_countrys_marks(number, marks):
    text = f"{number:,f}".translate(str.maketrans(",.", marks)).replace("_", "")
    assert cell(text, Column("x")) == float(number)


@given(
    st.dates(date(1970, 1, 1), date(2060, 1, 1)),
    st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y 10:15", "%d-%b-%y", "%B %d, %Y"]
    ),
)
def test_a_date_is_right_unless_day_and_month_could_be_swapped(day, form):
    if "/" in form and day.month != day.day <= 12:
        with pytest.raises(InputError, match="could be"):
            cell(day.strftime(form), Column("x", "date"))
    else:
        assert cell(day.strftime(form), Column("x", "date")) == day


@given(st.integers(24 * 60, 240 * 60), st.sampled_from(["{}:{:02}", "{}:{:02}:00", "{}h{:02}"]))
def test_hours_and_minutes_are_hours(minutes, form):
    assert cell(form.format(*divmod(minutes, 60)), STANDARD["t2"]) == pytest.approx(minutes / 60)


@given(
    st.text("abcXYZ_- é", max_size=8),
    st.integers(0, 9999),
    st.sampled_from(["{}_WELL7_RUN{}.jpeg", "{}{:04}.PNG", "{} ({}).tif", "{}_{}_F-15.jpg"]),
)
def test_a_frames_number_is_found_in_its_name(series, number, form):
    name = parse_frame_name(form.format(series, number))
    assert (name.number, name.plane) == (number, -15 if "F-15" in form else None)


@given(
    st.lists(
        join_pieces(*"019_-.( )F٣²", "RUN", "WELL", "9" * 20, max_count=9),
        min_size=20,
        max_size=20,
    )
)
def test_any_name_is_a_frame_or_not(stems):
    for name in filter(None, (parse_frame_name(f"{stem}.jpg") for stem in stems)):
        assert 0 <= name.number < 10**15


@given(st.lists(st.tuples(*[st.sampled_from("1234") | CELLS] * 2), max_size=5), st.booleans())
def test_any_table_of_times_gives_rising_hours_or_an_error(directory, rows, header):
    path = directory / "times.csv"
    path.write_text("frame;hours\n" * header + "\n".join(map(";".join, rows)), "utf-8")
    frames = ImageSequenceFrames(numbers=(1, 2, 3), files={})
    with suppress(InputError):
        hours = TimingOptions(times=path).hours(
            Recording(name="E", source=directory, folder=directory, open=None), frames
        )
        assert not (np.diff(hours) < 0).any()
        assert not np.isinf(hours).any()


VALUES = st.sampled_from(
    [1, 2.5, -1, 1e308, True, "A", "blank", "euploid", "4AA", ">= 3", "", "cleavage"]
)
NAMES = st.sampled_from(
    ["te", "day", "pgt", "grade", "stage", "score", "direct", "patient", "embryo", "cc2", "used"]
)
TESTS = st.dictionaries(NAMES, st.lists(VALUES, max_size=2) | st.just("< 6"), max_size=1)
STEPS = st.builds(
    lambda *parts: {key: value for part in parts for key, value in part.items()},
    st.one_of(
        st.fixed_dictionaries({"column": NAMES, "order": st.lists(VALUES, max_size=3)}),
        st.fixed_dictionaries({"column": NAMES, "prefer": st.just("lower")}),
        st.fixed_dictionaries({"column": NAMES, "within": st.just([1, 5])}),
        st.fixed_dictionaries({"none_of": st.lists(NAMES, max_size=2)}),
    ),
    st.fixed_dictionaries(
        {}, optional={"only_if": TESTS, "entered_only": st.booleans(), "middle": st.booleans()}
    ),
)


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(each)}" for key, each in value.items()) + "}"
    return (
        f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)
    )


@given(st.lists(STEPS, min_size=1, max_size=2), TESTS, st.lists(NAMES, max_size=1))
def test_a_policy_that_loads_can_rank_and_keeps_the_safeguards(steps, ineligible, expects):
    text = f"step = {format_toml(steps)}\nineligible = {format_toml(ineligible)}\n"
    text += f"expects = {format_toml(expects)}"
    embryos = {"embryo": ["1", "2", "3"], "grade": ["4AA", "MOR", "4AA"], "pn": [2, 1, 3]}
    embryos |= {"day": [5, None, 6], "score": [1, 2.5, None], "direct": [True, None, False]}
    with suppress(InputError):
        rows = ivfkit.rank(embryos, policy=parse_policy(text, "fuzzed"))
        assert {row.embryo: row.status for row in rows}["3"] == "ineligible"


STORED = st.one_of(
    st.integers(0, 2), st.none(), st.floats(), st.text("1A", max_size=2), st.binary(max_size=2)
)


@given(st.lists(st.tuples(*[st.one_of(*[st.integers(1, 3)] * 3, STORED)] * 5), max_size=6))
def test_a_pdb_may_hold_any_values(directory, rows):
    (path := directory / "slide.pdb").unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IMAGES (Well, Run, Focal, Time, Image)")
        database.executemany("INSERT INTO IMAGES VALUES (?, ?, ?, ?, ?)", rows)
    read_recordings(path)


def read_recordings(path):
    for recording in find_recordings([path], any_series=True):
        with suppress(InputError):
            frames = recording.open()
            for clock in (TimingOptions(), TimingOptions(interval_minutes=15, start_hours=1)):
                with suppress(InputError):
                    assert np.isfinite(clock.hours(recording, frames)).all()
            fetched = list(frames.iter_decoders(range(len(frames)), frames.central_plane))
            assert len(fetched) == len(frames)
            for pending in fetched:
                with suppress(InputError):
                    assert pending().grey.dtype == np.uint8


def write_sample(path):
    table = pl.DataFrame({"age": [31.0, 38.5], "note": ["a, b", "é"]})
    match path.suffix:
        case ".csv":
            table.write_csv(path)
        case ".parquet":
            table.write_parquet(path)
        case ".xlsx":
            with xlsxwriter.Workbook(path) as book:
                table.write_excel(book)
        case ".pdb":
            Image.fromarray(PICTURE).save(jpeg := io.BytesIO(), "JPEG")
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("PRAGMA page_size = 512")
                database.execute("CREATE TABLE IMAGES (Well, Run, Focal, Time, Image)")
                rows = [(run, run / 96, jpeg.getvalue()) for run in range(4)]
                database.executemany("INSERT INTO IMAGES VALUES (1, ?, 0, ?, ?)", rows)
        case ".avi" | ".mp4":
            with av.open(str(path), "w") as file:
                stream = file.add_stream("mpeg4", 10, width=48, height=32)
                for _ in range(4):
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE, "gray")))
                file.mux(stream.encode())
        case ".tiff":
            page = Image.fromarray(PICTURE[:4, :4])
            page.save(path, save_all=True, append_images=[page] * 3)
        case _:
            Image.fromarray(PICTURE[:12, :12]).save(path)


def read_cells(path):
    read_table(path, [STANDARD["age"]])


READERS = {
    **dict.fromkeys(("csv", "parquet", "xlsx"), read_cells),
    **dict.fromkeys(("jpg", "png", "bmp", "tif"), read_image),
    **dict.fromkeys(("tiff", "pdb", "avi", "mp4"), read_recordings),
}


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")  # as the reader does
@pytest.mark.parametrize("kind", READERS)
@given(st.randoms(use_true_random=True))
def test_a_file_with_changed_bytes_is_read_or_refused(directory, kind, random):
    if not (sample := directory / f"sample.{kind}").exists():
        write_sample(sample)
        READERS[kind](sample)
    content = bytearray(sample.read_bytes())
    for _ in range(random.randint(1, 4)):
        content[random.randrange(len(content))] = random.choice([0, 255, random.randrange(256)])
    (path := directory / f"changed.{kind}").write_bytes(content[: random.choice([None, None, -9])])
    with suppress(InputError):
        READERS[kind](path)
