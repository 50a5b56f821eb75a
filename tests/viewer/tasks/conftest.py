"""Each module's tests share one viewer and one page, because loading a page takes about ten CPU seconds."""

import json

import pytest
from browser_support import open_viewer, reset_shared_page, run_viewer
from panel_tasks import DESIGN, assert_no_page_errors, simulate_task_dataset

GENE_SETS_GMT = "".join(
    f"{name}\t\t" + "\t".join(f"Gene{10 * set_index + offset}" for offset in range(10)) + "\n"
    for set_index, name in enumerate("ABCDE")
)
PRIOR_CSV = "tf,target\n" + "".join(f"Gene{index // 10 * 10},Gene{index}\n" for index in range(30) if index % 10)
UPLOADS = [
    {"kind": "gene_sets", "name": "sets.gmt", "text": GENE_SETS_GMT},
    {"kind": "prior", "name": "prior.csv", "text": PRIOR_CSV},
    {"kind": "table", "name": "labels.csv", "text": "index,mine\ncell0_0,B\n"},
]


@pytest.fixture(scope="module")
def manifest():
    return {"annotate": DESIGN}


@pytest.fixture(scope="module")
def server(tmp_path_factory, manifest):
    directory = tmp_path_factory.mktemp("data")
    simulate_task_dataset().write_h5ad(directory / "cells.h5ad")
    (directory / "cellplasticity.yaml").write_text(json.dumps(manifest))
    (directory / "cells_annotations").mkdir()
    (directory / "cells_annotations" / "other.csv").write_text("index,curated\ncell0_1,X\ncell0_4,Y\ncell0_3,Z\n")
    with run_viewer(directory / "cells.h5ad") as viewer:
        for upload in UPLOADS:
            viewer.call_api("resources", upload)
        yield viewer


@pytest.fixture(scope="module")
def shared_page(browser, server):
    return open_viewer(browser, server.url)


@pytest.fixture
def page(shared_page):
    reset_shared_page(shared_page)
    yield shared_page
    assert_no_page_errors(shared_page)
