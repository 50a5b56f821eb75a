import time
from types import SimpleNamespace

import pandas as pd
import pytest
from flask import Flask
from served_data import copy_annotated_dataset

from cellplasticity.contract import ignore_progress
from cellplasticity.engine.workspace import Workspace
from cellplasticity_server.app import install_api
from cellplasticity_server.service import DatasetService
from cellplasticity_server.settings import API_PREFIX, Settings


class ApiClient:
    """A client of the API on a bare Flask application, with one user's headers."""

    def __init__(self, app, headers=None):
        self.app, self.headers, self.service = app, headers or {}, app.extensions["cellplasticity"]

    def with_headers(self, headers):
        return ApiClient(self.app, headers)

    def get(self, path, **query):
        return self.app.test_client().get(f"{API_PREFIX}/{path}", query_string=query, headers=self.headers)

    def post(self, path, body=None, **options):
        return self.app.test_client().post(f"{API_PREFIX}/{path}", json=body, headers=self.headers, **options)

    def wait_for_job(self, job):
        while (state := self.get(f"jobs/{job}").json)["state"] in ("queued", "running"):
            time.sleep(0.01)
        return state

    def run_job(self, annotator, **values):
        response = self.post(annotator, values)
        assert response.status_code == 202, response.text
        state = self.wait_for_job(response.json["job"])
        assert state["state"] == "done", state
        return state["layer"]

    def run_knockout(self, *genes, **values):
        return self.run_job("perturb", genes=list(genes), **{"random_sets": 0} | values)

    def get_columns(self, user=None):
        return self.service.columns.get_columns(user)


def call_in_process(function, progress=ignore_progress, on_stored=lambda name: None):
    """Replace `Worker.call`, because a worker process takes seconds to start."""
    function(progress=progress, on_stored=lambda layer: on_stored(layer.name))


@pytest.fixture
def dataset(tmp_path):
    return copy_annotated_dataset(tmp_path / "private folder")


@pytest.fixture
def create_api(dataset):
    def create_client(path=dataset, use_worker_process=False, **settings):
        service = DatasetService(Workspace.open(path), Settings(**settings))
        service.host = SimpleNamespace(
            get_gene_names=lambda: pd.Series(service.workspace.data.genes), list_warnings=list
        )
        if not use_worker_process:
            service.worker = SimpleNamespace(call=call_in_process)
        app = Flask(__name__)
        install_api(app, service)
        return ApiClient(app)

    return create_client


@pytest.fixture
def api(create_api):
    return create_api()
