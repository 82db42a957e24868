import pytest

from ivfkit.domain.columns import STANDARD
from ivfkit.io.tables.reader import read_table

NAMES = {
    "cp1250": "Dvořáková Wałęsa Kovačević Řezníčková Błaszczyk Kučerová Jędrzejczyk",
    "cp1252": "Müller Hélène Ibáñez Bjørn Muñoz Lefèvre Sørensen Mylène Nuñez Østergård Magalhães",
    "cp1251": "Иванова",
    "utf-8": "Dvořáková",
    "utf-8-sig": "Dvořáková",
    "utf-16": "Dvořáková",
    "utf-32": "Dvořáková",
}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [(encoding, name) for encoding, names in NAMES.items() for name in names.split()],
)
def test_name_is_decoded(tmp_path, encoding, name):
    (path := tmp_path / "embryos.csv").write_bytes(f"patient,embryo\n{name},1\n".encode(encoding))
    assert read_table(path, [STANDARD["patient"]]).frame.rows() == [(name,)]
