import gzip

import numpy as np
import pandas as pd
import pytest

from cellplasticity.errors import InputError
from cellplasticity.io.readers import text
from cellplasticity.io.readers.tables import read_table

COLUMNS = {"time": ["day"], "cells": ["count"], "sd": []}
CLEAN = "time,cells\n1,1200\n2.5,30000\n"


def read_population_table(tmp_path, content, name="population.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, COLUMNS, description="population table", optional=["sd"], numeric=list(COLUMNS))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode("utf-8-sig"),
        "Größe der Population\n\nDay;Count\n1;1.200\n;\n2,5;30.000\n".encode("cp1252"),
        'Cells over time\n"Time (days)", COUNT ,note\n1,"1,200",first\n\n2.5,3e4\n',
        "time   cells\n 1     1200\n2.5   30000",
        '"time" "cells"\n"1" 1 1200\n"2" 2.5 30000\n',
        ",cells,time\n0,1200,1\n1,30000,2.5\n",
        "# time,cells\n1,1200\n# a remark\n2.5,30000\n",
    ],
)
def test_table_is_independent_of_file_format(tmp_path, content):
    assert read_population_table(tmp_path, content).to_dict("list") == {"time": [1, 2.5], "cells": [1200, 30000]}


def test_gzipped_table_is_read(tmp_path):
    table = read_population_table(tmp_path, gzip.compress(CLEAN.encode()), "population.csv.gz")
    assert table.to_dict("list") == {"time": [1, 2.5], "cells": [1200, 30000]}


def test_data_frame_is_read():
    frame = pd.DataFrame({"Day": [1, 2.5], "count": [1200, 30000], "sd": [1.125, np.nan]}).set_index("Day")
    table = read_table(frame, COLUMNS, description="population table", optional=["sd"], numeric=list(COLUMNS))
    np.testing.assert_array_equal(table[["time", "cells", "sd"]], [[1, 1200, 1.125], [2.5, 30000, np.nan]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('time,cells\n1,"1,200"\n', "line 2: cells '1,200' could be a decimal or thousands"),
        ("time;cells\n1;1.200\n", "line 2: cells '1.200' could be a decimal or thousands"),
        ("time,cells\n1,1,200\n", "line 2: 3 values under 2 headings"),
        ("time,cells\n1,many\n", "line 2: cells 'many' is not a number"),
        ("time,cells\n1,5\n2,NA\n", "line 3: there is no cells"),
        ("time,cells,cells\n1,5,6\n", "two columns headed 'cells'"),
        ("when,cells\n1,5\n", "has the headings 'when', 'cells'. It needs"),
        ("time,cells\n", "no rows"),
        ("\n\n", "is empty"),
        (b"PK\x03\x04\x00\x00", "spreadsheet"),
        (b"\x89HDF\r\n\x1a\n\x00\x00\x00", "not readable as text"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_population_table(tmp_path, content)


def test_headerless_table_is_read_by_position(tmp_path):
    path = tmp_path / "prior.tsv"
    path.write_text("Gata1\tKlf1\tActivation\nSpi1\tNA\tUnknown\n")
    table = read_table(path, {"tf": [], "target": []}, description="prior", headerless=True)
    assert table.to_dict("list") == {"tf": ["Gata1", "Spi1"], "target": ["Klf1", "NA"]}


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        read_population_table(tmp_path, gzip.compress(b"1,2\n" * 1000), "population.csv.gz")


@pytest.mark.parametrize("label", ["Mφ", "IFN-γ", "CD8αα", "Müller", "β", "巨噬"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encoding_of_short_file_is_detected(tmp_path, label, encoding):
    (tmp_path / "labels.csv").write_bytes(f"cell,label\na,{label}".encode(encoding))
    assert text.read_lines(tmp_path / "labels.csv", "table") == ["cell,label", f"a,{label}"]
