import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import pytest

from ivfkit.domain.errors import InputError
from ivfkit.reports import pdf
from ivfkit.reports.document import Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.figure_files import write_figures
from ivfkit.reports.html import to_html
from ivfkit.reports.plotting import render_svg, truncate_label

MARKUP = "<b>#panic() $x^$ *a*"


def labelled(label):
    return render_svg(lambda figure: figure.subplots().set(xlabel=label))


def document():
    table = Table([MARKUP, "AUC"], [[MARKUP, "0.71 (0.66 to 0.76)"]], MARKUP)
    figure = Figure("plot", MARKUP, lambda: labelled(MARKUP))
    return Document(MARKUP, [Heading(MARKUP), Paragraph(MARKUP), Caution(MARKUP), table, figure])


def test_a_page_shows_markup_as_text():
    page = to_html(document())
    assert "<b>#" not in page
    # The nine places in the document, the browser's tab and the figure's spoken label.
    assert page.count("&lt;b&gt;#panic() $x^$ *a*") == 11


def test_a_page_refers_to_nothing_outside_itself():
    page = to_html(document())
    assert "<svg" in page
    assert {link[0] for link in re.findall(r'(?:href=|src=|url\()"?(#|data:|.)', page)} <= set("#d")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler's pdftotext")
def test_a_pdf_shows_markup_as_text():
    content = pdf.to_pdf(document())
    text = subprocess.run(["pdftotext", "-", "-"], input=content, capture_output=True, check=True)
    assert text.stdout.decode().count(MARKUP) == 9


def test_a_table_without_rows_is_typeset():
    assert pdf.to_pdf(Document("Empty", [Table(["", "b"], [])])).startswith(b"%PDF")


def test_a_table_too_long_to_print_is_refused_with_another_format():
    with pytest.raises(InputError, match="CSV"):
        pdf.to_pdf(Document("Long", [Table(["a"], [["1"]] * (pdf.MAX_CELLS + 1))]))


def test_no_template_imports_a_package_that_typst_would_download():
    templates = list(Path(pdf.__file__).with_name("templates").glob("*.typ"))
    assert templates
    assert not [path for path in templates if '"@' in path.read_text()]


@pytest.mark.parametrize(
    ("label", "shown"), [(MARKUP, MARKUP), ("胚 1", "胚 1"), ("a\x1bb", "a\ufffdb")]
)
def test_a_figure_is_valid_svg_whatever_its_labels(label, shown):
    assert shown in ElementTree.fromstring(labelled(label)).itertext()


def test_a_figure_neither_reads_nor_changes_the_callers_settings():
    plain = labelled("age")
    with mpl.rc_context({"axes.facecolor": "red", "font.size": 30}):
        assert labelled("age") == plain
        assert mpl.rcParams["font.size"] == 30


def test_a_long_label_is_cut_to_one_line():
    assert truncate_label("Khosravi\net al. 2019", 12) == "Khosravi et…"


def test_each_figure_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    figures = [Figure("../ROC a/b", "", lambda: "<svg>1"), Figure("roc a b", "", lambda: "<svg>2")]
    write_figures(Document("", figures), tmp_path / "new")
    written = {path.name: path.read_text() for path in (tmp_path / "new").iterdir()}
    assert written == {"roc-a-b.svg": "<svg>1", "roc-a-b.2.svg": "<svg>2"}
