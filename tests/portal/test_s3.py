"""A bucket on a local S3 server, through the real portal and a real viewer."""

import pickle
from dataclasses import replace

import anndata as ad
import boto3
import fsspec
import pytest
from browser_support import run_portal, wait_until
from click.testing import CliRunner
from served_data import N_CELLS, copy_annotated_dataset

from cellplasticity.engine.collection import BucketCollection
from cellplasticity.engine.portal_datasets import PortalDatasets, reader_groups
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.presentation.references import describe_reference
from cellplasticity_plugin.cli import main
from cellplasticity_server.references import attach_portal_datasets
from cellplasticity_server.settings import Settings

moto = pytest.importorskip("moto.server")
KEY = "lab/mouse one/cells.h5ad"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("s3")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(directory / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(directory / "absent"),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="cells")
        dataset = copy_annotated_dataset(directory)
        labels = "index,earlier\n" + "".join(f"{cell},kept\n" for cell in ad.read_h5ad(dataset).obs_names)
        objects = {KEY: dataset.read_bytes(), "lab/mouse one/cells_annotations/old.csv": labels, "private.h5ad": b"x"}
        for key, body in objects.items():
            client.put_object(Bucket="cells", Key=key, Body=body)
        yield client
        fsspec.get_filesystem_class("s3").clear_instance_cache()
    server.stop()


def test_portal_serves_bucket_without_writing_to_it(bucket, tmp_path):
    before = bucket.list_objects_v2(Bucket="cells")["Contents"]
    (manifest := tmp_path / "manifest.yaml").write_text("annotate:\n  n_folds: 2\n")
    with run_portal("s3://cells/lab", "--manifest", manifest) as portal:

        def get_row_with_status(status):
            (row,) = portal.send_request("datasets.json").json()
            return row["status"] == status and row

        row = wait_until(lambda: get_row_with_status("not annotated"), "the header to be read")
        assert (row["name"], row["n_cells"], row["curators"]) == ("mouse one/cells.h5ad", N_CELLS, ["old"])
        for path in ("..%2fprivate.h5ad/", "absent.h5ad/", "absent_annotations/new.csv/"):
            assert portal.send_request(f"view/{path}").status_code == 404
        viewer = portal.with_path("view/mouse one/cells_annotations/old.csv/")
        assert {"cp_pred", "earlier"} <= set(viewer.list_obs_columns())
        assert viewer.call_api("layers/annotate")["parameters"]["n_folds"] == 2
        assert wait_until(lambda: get_row_with_status("annotated"), "the layer to be noticed")["pairs"]

    arguments = ["export", f"s3://cells/{KEY}", "-o", str(tmp_path / "out.h5ad"), "--curated", "earlier"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    exported = ad.read_h5ad(tmp_path / "out.h5ad").obs
    assert (set(exported["earlier"]), "cp_pred" in exported) == ({"kept"}, True)
    assert bucket.list_objects_v2(Bucket="cells")["Contents"] == before


def test_bucket_dataset_serves_as_a_reference(bucket, tmp_path):
    dataset = copy_annotated_dataset(tmp_path)
    settings = Settings(secret="secret", portal_bucket="s3://cells/lab")
    workspace = attach_portal_datasets(Workspace.open(dataset), settings)
    (resource,) = workspace.resources.list_resources("reference")
    assert resource.name == "bucket:mouse one/cells.h5ad"
    assert describe_reference(workspace.resources, resource.name)["label_key"] == "cell_type"
    with pytest.raises(InputError, match="There is no reference named"):
        workspace.plan_request("annotate", {"reference": "bucket:../private.h5ad"}, remote=True)

    request = workspace.plan_request("annotate", {"reference": resource.name, "n_folds": 2}, remote=True)
    # A viewer pickles both for its worker process.
    worker_workspace, parameters = pickle.loads(pickle.dumps((workspace, request.parameters)))
    layer = worker_workspace.run_request(replace(request, parameters=parameters))
    assert workspace.plan_rerun("annotate").recorded_parameters == layer.parameters
    assert layer.parameters["reference"].startswith(f"{resource.name} (")


def test_access_rules_apply_to_bucket(bucket, tmp_path):
    (rules_path := tmp_path / "access.yaml").write_text("/: everyone\nlab/mouse one: [lab]")
    datasets = PortalDatasets.from_roots(None, "s3://cells", (), rules_path)
    with reader_groups.set(frozenset()):
        assert (datasets.list_names(), datasets.find_dataset(f"bucket:{KEY}")) == (["bucket:private.h5ad"], None)
    with reader_groups.set(frozenset(["lab"])):
        assert datasets.find_dataset(f"bucket:{KEY}") and not datasets.load_rules().list_problems()


def test_missing_bucket_raises_input_error(bucket):
    with pytest.raises(InputError, match="Could not list s3://absent"):
        BucketCollection("s3://absent").list_datasets()
