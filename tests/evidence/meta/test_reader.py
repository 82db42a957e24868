import pytest

from ivfkit.domain.errors import InputError
from ivfkit.domain.study import Probast, Study
from ivfkit.evidence.meta.reader import MAX_STUDIES, read_studies
from ivfkit.io.tables.options import TableOptions

TABLE = """\
study,TP,FP,FN,TN,type,year
Ash,40,15,10,85,paper,2012
Birch,70,60,50,120,Abstract,2016
Cedar,55,30,9,66,paper,
"""
PROBAST_HEADER = "Study,Participants,Predictors,Outcomes,Analysis\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "studies.csv").write_text(text, encoding="utf-8")
        table_options = TableOptions(skip_bad_rows=options.pop("skip_bad_rows", False))
        return read_studies(tmp_path / "studies.csv", options=table_options, **options)

    return write_and_read


def get_names(studies):
    return [study.name for study in studies.included]


def test_counts_are_found_by_name_in_any_order(read_text):
    text = "Author;True negatives;fn;True Positive;FP;Subgroup\nAsh;85;10;40;15;TL\n"
    assert read_text(text).included == (Study("Ash", "TL", (40, 15, 10, 85)),)


def test_group_spellings_are_normalized(read_text):
    spellings = ["time lapse", "Time  lapse.", "ｔｉｍｅ lapse", "<35", ">35"]
    studies = read_text(
        "TP,FP,FN,TN,group\n" + "".join(f"8,1,2,9,{group}\n" for group in spellings)
    )
    assert [study.group for study in studies.included] == ["time lapse"] * 3 + ["<35", ">35"]


def test_a_bare_se_is_the_c_statistics_only_without_counts(read_text):
    assert read_text("site,AUC,SE\nA,0.7,0.02\n").included[0].c_se == 0.02
    assert read_text("TP,FP,FN,TN,AUC,SE\n8,1,2,9,0.7,0.8\n").included[0].c_se is None


@pytest.mark.parametrize("label", ["Total", "ALL STUDIES", ""])
def test_a_row_of_totals_is_not_a_study(read_text, label):
    text = f"{TABLE}{label},165,105,69,271,,\n"
    with pytest.raises(InputError, match=r"row 5 .* Delete it"):
        read_text(text)
    assert get_names(read_text(text, skip_bad_rows=True)) == ["Ash", "Birch", "Cedar"]


@pytest.mark.parametrize(
    ("rule", "remaining"),
    [
        ("type=abstract", ["Ash", "Cedar"]),
        ("Type != abstract", ["Birch"]),
        ("year<2016", ["Birch", "Cedar"]),
        ("tp>=55", ["Ash"]),
    ],
)
def test_rule_excludes_matching_studies(read_text, rule, remaining):
    assert get_names(read_text(TABLE, exclude=[rule])) == remaining


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("type=abstrct", "fits no study. The column has: paper, Abstract"),
        ("kind=paper", 'no column "kind"'),
        ("abstract", "must look like"),
        ("year<soon", "needs a number"),
        ("tp>0", "every study is excluded"),
    ],
)
def test_invalid_rule_raises_input_error(read_text, rule, message):
    with pytest.raises(InputError, match=message):
        read_text(TABLE, exclude=[rule])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study,TP,FP,FN\nA,1,2,3\n", 'no column "TN"'),
        ("study,age\nA,31\n", "nothing to pool"),
        ("study,TP,FP,FN,TN\nA,1,,3,4\n", "row 2, FP: the cell is blank"),
        ("study,TP,FP,FN,TN\nA,1,-2,3,4\n", 'row 2, FP: "-2" is outside'),
        ("study,TP,FP,FN,TN\nA,1,2.5,3,4\n", "not a whole number"),
        ("study,TP,FP,FN,TN\nA,0,0,0,0\n", "the study is empty"),
        ("study,N,O,E\nA,50,60,20\n", 'row 2, O: "60" is more than'),
        ("study,N,O,E\nA,50,6,0\n", "expected count of 0"),
        ("study,cstat,cstat_lo,cstat_hi\nA,0.7,0.75,0.8\n", "is above the c-statistic"),
        ("study,cstat,cstat_se\nA,70,2\n", '"70" is outside 0-1'),
        (PROBAST_HEADER + "A,low,low,good,low\n", '"good" is not one of low, high, unclear'),
        (PROBAST_HEADER + "A,low,low,-,low\n", "row 2, Outcomes"),
    ],
)
def test_an_unusable_table_is_refused_with_its_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_skipped_rows_are_listed(read_text):
    studies = read_text(f"{TABLE}Dale,x,1,2,3,,\nElm,,1,2,3,,\n", skip_bad_rows=True)
    assert get_names(studies) == ["Ash", "Birch", "Cedar"]
    assert [row.study for row in studies.excluded] == ["Row 5", "Elm"]


def test_too_many_studies_are_refused():
    with pytest.raises(InputError, match="at most"):
        read_studies(
            {cell: [5] * (MAX_STUDIES + 1) for cell in ("TP", "FP", "FN", "TN")},
            options=TableOptions(),
        )


def test_judgements_may_be_symbols_or_words_and_the_overall_one_is_the_worst(read_text):
    symbols = read_text(PROBAST_HEADER + "A,+,-,?,+\nB,+,+,?,+\nC,+,+,+,+\n")
    words = read_text(
        PROBAST_HEADER + "A,Low,HIGH RISK,unclear,L\nB,low,low,U,low\nC,low,low,low,low\n"
    )
    assert symbols == words
    assert symbols.included[0].probast == Probast("low", "high", "unclear", "low", "high")
    assert [study.probast.overall for study in symbols.included] == ["high", "unclear", "low"]


def test_the_overall_judgement_can_exclude_and_group(read_text):
    text = PROBAST_HEADER + "A,+,-,?,+\nB,+,+,?,+\nC,+,+,+,+\n"
    studies = read_text(text, exclude=["overall=high"], group="Overall")
    assert [(s.name, s.group) for s in studies.included] == [("B", "unclear"), ("C", "low")]


def test_an_overall_judgement_below_a_domains_is_kept_and_marked(read_text):
    [study] = read_text(PROBAST_HEADER.strip() + ",Overall\nA,+,-,+,+,+\n").included
    assert study.probast.overall == "low"
    assert study.probast.is_lenient
