"""Small files that stand for huge ones. A process with capped memory and CPU time reads them."""

import gzip
import io
import json
import sqlite3
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import av
import cv2
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc for the memory")

MOST_MEGABYTES = 800
READER = """
import json, re, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from ivfkit import InputError
from ivfkit.io.image_discovery import find_embryos
from ivfkit.io.images import read_image
from ivfkit.io.model_file import read_model
from ivfkit.imaging.training.outline_reader import read_outlines
from ivfkit.io.recordings.discovery import find_recordings
from ivfkit.io.tables.reader import open_table
from ivfkit.io.tables.column_map import read_column_map
import ivfkit.ranking.policy as policy_module

def recording(path):
    frames = find_recordings([path], any_series=True)[0].open()
    frames.read(len(frames) - 1)

readers = {
    "table": open_table, "image": read_image, "recording": recording,
    "policy": policy_module.load_policy,
    "model": lambda path: read_model(path, "any"), "map": read_column_map,
    "stills": lambda path: find_embryos([path]),
    "outlines": lambda path: read_outlines([path], path, None, {}),
}
for path in map(Path, sys.argv[1:]):
    Path("/proc/self/clear_refs").write_text("5")
    try:
        readers[path.name.split()[0]](path)
        said = "It was read."
    except InputError as error:
        said = str(error)
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    print(json.dumps([path.name, [said, peak]]), flush=True)
"""


def create_zip(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for member in members.items():
            archive.writestr(*member)
    return content.getvalue()


def create_zip_bomb(members, name, *, stated):
    """The last member unpacks to 4,000 MB of spaces, and says that it has `stated` bytes."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(b" " * 10**6) + packer.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for other in members.keys() - {name}:
            archive.writestr(other, members[other])
        archive.writestr(name, block * 4000 + packer.flush())
        last = archive.getinfo(name)
        last.compress_type, last.file_size = zipfile.ZIP_DEFLATED, stated
    return content.getvalue()


def create_workbook(rows=b"", text="age"):
    """The parts of a workbook with one text, in A1, and these rows before that one."""
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet().write("A1", text)
    with zipfile.ZipFile(content) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    return parts | {sheet: parts[sheet].replace(b"<sheetData>", b"<sheetData>" + rows)}


def create_miscounted_workbook():
    parts = create_workbook(b'<row r="2"><c r="A2"><v>31</v></c></row>')
    return parts | {STRINGS: parts[STRINGS].replace(b'ount="1"', b'ount="4000000000"')}


def create_oversized_xls():
    content = Path(__file__).with_name("synthetic_cycles.xls").read_bytes()
    at = content.index(b"\x00\x02\x0e\x00") + 8  # the last row, in the sheet's dimensions
    return content[:at] + b"\xff\xff\xff\x7f" + content[at + 4 :]


def create_jpeg(width=16, height=16, progressive=False):
    Image.new("L", (16, 16)).save(content := io.BytesIO(), "JPEG", progressive=progressive)
    size = struct.pack(">BHH", 8, 16, 16)
    return content.getvalue().replace(size, struct.pack(">BHH", 8, height, width), 1)


def create_jpeg_with_many_scans():
    start, scan, last = create_jpeg(progressive=True)[:-2].rpartition(b"\xff\xda")
    return start + (scan + last) * 200 + b"\xff\xd9"


def create_tiff(pages, side=1):
    tags = {256: side, 257: side, 258: 8, 259: 1, 262: 1, 273: 0, 278: side, 279: 1}
    page = struct.pack("<H", len(tags))
    page += b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    links = [8 + (len(page) + 4) * number for number in range(1, pages)] + [0]
    return b"II*\0\x08\0\0\0" + b"".join(page + struct.pack("<I", link) for link in links)


def create_video(*pictures):
    with av.open(content := io.BytesIO(), "w", "avi") as file:
        stream = file.add_stream("mjpeg", 10, width=16, height=16, pix_fmt="yuvj420p")
        for at, picture in enumerate(pictures):
            packet = av.Packet(picture)
            packet.stream, packet.pts, packet.dts = stream, at, at
            file.mux(packet)
    return content.getvalue()


def create_pdb(*statements):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(";".join(statements))
        return database.serialize()


def encode_parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


def create_deep_directories(path):
    (path / ("a/" * 60)).mkdir(parents=True)


CARD = {"card.json": '{"format_version": 1, "task": "any", "description": ""}'}
SHAPE = {"label": "icm", "points": []}
STRINGS = "xl/sharedStrings.xml"
TABLE = "CREATE TABLE IMAGES (Well, Run, Focal, Time, Image)"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n {}) SELECT {} FROM n"
ENDLESS = f"CREATE VIEW {{}} (a, b, c, d, e) AS {COUNTING.format('', '1, i, 0, 0, 0')}"
FAR = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
LARGE = cv2.imencode(".jpg", np.zeros((4400, 4400), np.uint8))[1].tobytes

# Each file's reader and name, how it is made, and what the refusal says.
CASES = {
    "table gzip": (lambda: gzip.compress(b" " * 10**6) * 4000, "512 MB unpacked"),
    "table zip": (lambda: create_zip_bomb({}, "a.csv", stated=4 * 10**9), "512 MB unpacked"),
    "table zip that lies": (lambda: create_zip_bomb({}, "a.csv", stated=9), "damaged"),
    "table bzip2": (lambda: create_zip({"a.csv": "a\n1"}, zipfile.ZIP_BZIP2), "compression method"),
    "table long": (lambda: b"1\n" * 12_000_001, "12,000,000 rows"),
    "table wide": (lambda: b"a," * 20_000 + b"\n1", "16,384 columns"),
    "table sparse": (lambda: b"a," * 10_000 + b"\n1" * 20_000, "120,000,000 cells"),
    "table long cell": (lambda: b"a,b\n1," + b"x" * 10**7, "32,767 characters"),
    "table long cell further down": (lambda: b"a,b\n" * 300 + b"x" * 40_000, "32,767 characters"),
    "table of returns": (lambda: b"\r\r" * 10**6, "no rows"),
    "table parquet": (
        lambda: encode_parquet(pl.select(pl.repeat(True, 13 * 10**6))),
        "12,000,000 rows",
    ),
    "table xlsx": (
        lambda: create_zip_bomb(create_workbook(), STRINGS, stated=4 * 10**9),
        "512 MB unpacked",
    ),
    "table xlsx that lies": (
        lambda: create_zip_bomb(create_workbook(), STRINGS, stated=9),
        "damaged",
    ),
    "table xlsx far cell first": (lambda: create_zip(create_workbook(FAR)), "20,000,000 cells"),
    "table xlsx cells with no place": (
        lambda: create_zip(
            create_workbook(b'<row r="999999">' + b"<c><v>1</v></c>" * 9999 + b"</row>")
        ),
        "20,000,000 cells",
    ),
    "table xlsx one text everywhere": (
        lambda: create_zip(
            create_workbook(b'<row><c t="s"><v>0</v></c></row>' * 200_000, "x" * 30_000)
        ),
        "512 MB unpacked",
    ),
    "table xlsx counting billions of texts": (
        lambda: create_zip(create_miscounted_workbook()),
        "It was read",
    ),
    "table xls": (create_oversized_xls, "damaged"),
    "table ods": (
        lambda: create_zip({"mimetype": "", "content.xml": ""}),
        "Save it as XLSX or CSV",
    ),
    "image jpeg": (lambda: create_jpeg(9_000, 9_000), "megapixels"),
    "image largest jpeg": (lambda: create_jpeg(65_000, 65_000), "megapixels"),
    "image scans": (create_jpeg_with_many_scans, "100 scans"),
    "image tiff": (lambda: create_tiff(1, 60_000), "megapixels"),
    "recording frames.tif": (lambda: create_tiff(10_001), "10,000 frames"),
    "recording pages.tif": (lambda: create_tiff(200_000), "20,000 pages"),
    "recording pixels.tif": (lambda: create_tiff(3, 8_000), "megapixels"),
    "recording long.avi": (lambda: create_video(*[create_jpeg()] * 10_001), "10,000 frames"),
    "recording large.avi": (lambda: create_video(LARGE()), "Export"),
    "recording growing.avi": (lambda: create_video(*[create_jpeg()] * 60, LARGE()), "damaged"),
    "recording view.pdb": (lambda: create_pdb(ENDLESS.format("IMAGES")), "no table IMAGES"),
    "recording view in disguise.pdb": (
        lambda: create_pdb(
            ENDLESS.format("IMAGES"),
            "PRAGMA writable_schema = ON",
            "UPDATE sqlite_master SET rootpage = 1",
        ),
        "not an EmbryoScope database",
    ),
    "recording virtual.pdb": (
        lambda: create_pdb(
            ENDLESS.format("v"), "CREATE VIRTUAL TABLE IMAGES USING fts5(a, b, c, d, e, content=v)"
        ),
        "no table IMAGES",
    ),
    "recording computed.pdb": (
        lambda: create_pdb(TABLE.replace(")", ", rowid AS (zeroblob(999999999)))")),
        "no table IMAGES",
    ),
    "recording wells.pdb": (
        lambda: create_pdb(
            TABLE, "INSERT INTO IMAGES " + COUNTING.format("LIMIT 401", "i, 1, 0, 0, 0")
        ),
        "400 wells",
    ),
    "recording pictures.pdb": (
        lambda: create_pdb(
            TABLE, "INSERT INTO IMAGES " + COUNTING.format("LIMIT 150001", "1, 1, i, 0, 0")
        ),
        "150,000 pictures",
    ),
    "recording folders": (create_deep_directories, "50 deep"),
    "stills folders": (create_deep_directories, "50 deep"),
    "outlines many.json": (lambda: json.dumps({"shapes": [SHAPE] * 1001}).encode(), "1,000 shapes"),
    "outlines large.json": (lambda: b" " * (33 << 20), "32 MB"),
    "outlines nested.json": (lambda: b'{"a":' * 10**6, "damaged"),
    "model zip": (lambda: create_zip_bomb(CARD, "a.npy", stated=4 * 10**9), "512 MB unpacked"),
    "model zip that lies": (lambda: create_zip_bomb(CARD, "a.npy", stated=9), "damaged"),
    "model parts": (lambda: create_zip(CARD | dict.fromkeys(map(str, range(10_000)), "")), "parts"),
    "model card": (lambda: create_zip({"card.json": "[" + "[]," * 6 * 10**6}), "card of 16 MB"),
    "model nested": (lambda: create_zip({"card.json": '{"a":' * 10**6}), "damaged"),
    "policy nested.toml": (lambda: b"step = " + b"[" * 90_000, "cannot be used"),
    "policy dotted.toml": (lambda: b"a." * 45_000 + b"a = 1", "200 dots"),
    "policy long.toml": (lambda: b"#\n" * 50_001, "100,000 bytes"),
    "map nested.json": (lambda: b'{"a":' * 19_000, "cannot be read"),
    "map nested.toml": (lambda: b"a = " + b"[\n" * 40_000, "cannot be read"),
    "map long.toml": (lambda: b"#\n" * 50_001, "100,000 bytes"),
}


def test_each_file_past_a_limit_is_refused_in_little_memory(tmp_path):
    for name, (make, _) in CASES.items():
        make(tmp_path / name) if make is create_deep_directories else (tmp_path / name).write_bytes(
            make()
        )
    command = [sys.executable, "-c", READER, *(tmp_path / name for name in CASES)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    results = dict(map(json.loads, done.stdout.splitlines()))
    assert results.keys() == CASES.keys(), done.stderr[-2000:]
    assert {name: said for name, (said, _) in results.items() if CASES[name][1] not in said} == {}
    assert {name: peak for name, (_, peak) in results.items() if peak > MOST_MEGABYTES} == {}
