import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from helpers import require_shared_file

from cellplasticity.analyses.regulators.regulons.reader import load_regulons
from cellplasticity.errors import InputError
from cellplasticity.io.readers.priors import load_prior, load_tfs

EDGES = [["Gata1", "Klf1"], ["Gata1", "Car1"], ["Spi1", "Mpo"]]
PYSCENIC = """\
,,Enrichment,Enrichment,Enrichment,Enrichment
,,AUC,Context,TargetGenes,RankAtMax
TF,MotifID,,,,
Gata1,m1,0.1,"frozenset({'activating', 'top50'})","[('Klf1', 2.5), ('Car1', np.float64(1.0))]",20
Gata1,m2,0.1,"frozenset({'activating', 'weight>75.0%'})","[('Klf1', 2.5)]",20
Spi1,m3,0.1,"frozenset({'repressing', 'top50'})","[('Mpo', 0.5)]",20
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prior.tsv", "tf\ttarget\tmor\nGata1\tKlf1\t1\nGata1\tCar1\t1\nGata1\tKlf1\t-1\nSpi1\tMpo\t1\n"),
        ("prior.csv", "\ufeffMy prior\r\n\r\nTarget;Source\r\nKlf1;Gata1\r\n;\r\n Car1 ;Gata1\r\nMpo;Spi1\r\n"),
        ("bare.txt", "Gata1\tKlf1\tActivation\t1;2\nGata1\tCar1\tUnknown\t3\nSpi1\tMpo\tRepression\t4\n"),
        ("omni.csv", "source,target,source_genesymbol,target_genesymbol\nP,Q,Gata1,Klf1\nP,R,Gata1,Car1\nS,T,Spi1,Mpo"),
        ("sets.gmt", "Gata1_TARGET_GENES\turl\tKlf1\tCar1\nSpi1 ENCODE\t\tMpo\n"),
    ],
)
def test_prior_formats_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert load_prior(tmp_path / name).to_numpy().tolist() == EDGES


@pytest.mark.parametrize(
    "source", [{"Gata1": ["Klf1", "Car1"], "Spi1": "Mpo"}, pd.DataFrame(EDGES, columns=["source", "target"])]
)
def test_prior_loads_from_object(source):
    assert load_prior(source).to_numpy().tolist() == EDGES


@pytest.mark.parametrize("source", ["Gata1, Spi1", pd.Index(["Gata1", "Spi1", "Gata1"])])
def test_tf_list_loads_from_symbols(source):
    assert load_tfs(source) == ["Gata1", "Spi1"]


@pytest.mark.parametrize(("name", "n_edges"), [("dorothea_mouse.tsv.gz", 24_538), ("trrust_mouse.tsv", 6_490)])
def test_published_priors_are_read(name, n_edges):
    assert len(load_prior(require_shared_file(f"data/genesets/{name}"))) == n_edges


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("reg.csv", PYSCENIC),
        ("reg.gmt", "Gata1(+)\ttf=Gata1\tKlf1\tCar1\nSpi1(-)\ttf=Spi1\tMpo\n"),
        ("reg.json", json.dumps({"Gata1_extended (2g)": ["Klf1", "Car1"], "Spi1_(-)": ["Mpo"]})),
        ("edges.csv", "regulon,tf,target,sign\nx,Gata1,Klf1,+\nx,Gata1,Car1,+\ny,Spi1,Mpo,'-\n"),
        ("named.csv", "Regulon,Gene\nGata1(+),Klf1\nGata1(+),Car1\nSpi1(-),Mpo\n"),
    ],
)
def test_regulon_formats_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    expected = [["Gata1", "+", "Klf1"], ["Gata1", "+", "Car1"], ["Spi1", "-", "Mpo"]]
    assert load_regulons(tmp_path / name).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("load", "name", "text", "message"),
    [
        (load_prior, "p.csv", "tf,weight\nGata1,1\n", "needs a header row"),
        (load_prior, "p.csv", "tf,target\nGata1,\n", "line 2"),
        (load_prior, "p.csv", "tf,target\n04-Oct,Nanog\n", "into a date"),
        (load_regulons, "r.csv", PYSCENIC.replace("repressing", ""), "line 6: no Context"),
        (load_regulons, "r.json", "[1, 2]", "should look like"),
        (load_regulons, "r.csv", "TF,MotifID\nGata1,m1\n", "no TargetGenes"),
    ],
)
def test_malformed_network_file_is_rejected(tmp_path, load, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    directory = tmp_path / "mirror"
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        monkeypatch.setenv("CELLPLASTICITY_PRIORS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("CELLPLASTICITY_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield directory
        server.shutdown()


def test_named_tf_list_is_downloaded_once(mirror):
    factors = [f"Zfp{number}" for number in range(30)]
    (mirror / "scenic_mouse.tsv").write_text("\n".join(factors))
    assert load_tfs("scenic", "mouse") == factors
    (mirror / "scenic_mouse.tsv").unlink()
    assert load_tfs("scenic_mouse") == factors


def test_species_in_prior_name_overrides_dataset_species(mirror):
    (mirror / "trrust_human.tsv").write_text("".join(f"GATA1\tG{number}\tUnknown\t1\n" for number in range(30)))
    assert len(load_prior("TRRUST (human)", "mouse")) == 30


@pytest.mark.parametrize("name", ["collectri", "dorothea"])
def test_failed_download_raises_without_caching(mirror, tmp_path, name):
    (mirror / "collectri_human.tsv").write_text("<html>\n" * 50)
    with pytest.raises(InputError, match=r"could not be downloaded.*omnipathdb"):
        load_prior(name, "human")
    assert not list(tmp_path.glob("cache/**/*.tsv"))


@pytest.mark.parametrize(
    ("name", "species", "message"), [("dorothea", None, "needs a species"), ("dorothy", "human", "neither a file nor")]
)
def test_unresolvable_prior_name_is_rejected(mirror, name, species, message):
    with pytest.raises(InputError, match=message):
        load_prior(name, species)


def test_complex_is_expanded_to_its_members():
    edges = load_prior(pd.DataFrame({"source": ["COMPLEX:FOS_JUN", "NFKB", "GATA1"], "target": ["IL2", "TNF", "KLF1"]}))
    assert {("FOS", "IL2"), ("JUN", "IL2"), ("RELA", "TNF"), ("GATA1", "KLF1")} < set(map(tuple, edges.to_numpy()))
