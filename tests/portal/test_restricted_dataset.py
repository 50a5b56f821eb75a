"""Walk every route of the portal and of a viewer as a user who may not read a dataset, and learn nothing of it.

The routes come from Flask's URL maps, so a new one is covered without a change here.
"""

import pickle
import re
import shutil
from types import SimpleNamespace

import pytest
from helpers import simulate_dataset
from viewer_client import ViewerClient, add_probabilities

from cellplasticity.engine.portal_datasets import bind_reader, reader_groups
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.tokens import TokenFile, User
from cellplasticity_server.access import User as ViewerUser
from cellplasticity_server.access import build_identity_headers
from cellplasticity_server.references import attach_portal_datasets
from cellplasticity_server.settings import API_PREFIX, Settings

# Every name that belongs to the restricted dataset contains the first word. The second names nothing that exists.
RESTRICTED, ABSENT = "covert", "absent"
RULES = f"/: everyone\n{RESTRICTED}: [lab]\n"
SECRET = "the portal's secret"
MEMBER, OUTSIDER = (build_identity_headers(SECRET, "user", False, [group], "mine") for group in ("lab", "other"))


def run_request(workspace, annotator, **values):
    return workspace.run_request(workspace.plan_request(annotator, values))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A restricted dataset, and a public one with a layer made from it and a knockout of that layer."""
    directory, rules_path = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("rules") / "access.yaml"
    (directory / RESTRICTED).mkdir()
    rules_path.write_text(RULES)
    paths = directory / RESTRICTED / f"{RESTRICTED}.h5ad", directory / "public.h5ad"
    for seed, (path, types) in enumerate(zip(paths, (("B", "T", f"{RESTRICTED} type"), "BTN"), strict=True)):
        adata = add_probabilities(simulate_dataset(90, 60, tuple(types), seed=seed))
        adata.uns["title"] = f"{path.stem} title"
        adata.write_h5ad(path)
        run_request(Workspace.open(path), "annotate", probabilities="given", condition_key="condition")
    settings = Settings(secret=SECRET, portal_directory=str(directory), portal_access=str(rules_path))
    workspace = attach_portal_datasets(Workspace.open(paths[1]), settings)
    reference = f"portal:{RESTRICTED}/{RESTRICTED}.h5ad"
    run_request(workspace, "annotate", reference=reference, name=RESTRICTED, n_folds=2, adapt=False)
    run_request(workspace, "perturb", baseline=RESTRICTED, genes=["Gene0"], name=f"ko_{RESTRICTED}", random_sets=0)
    return SimpleNamespace(directory=directory, rules_path=rules_path, settings=settings, workspace=workspace)


@pytest.fixture(scope="module")
def viewer_app(site):
    """The real viewer of the public dataset, as the portal starts it."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in site.settings.to_environment().items():
            patch.setenv(name, value)
        patch.setattr(ViewerClient, "headers", MEMBER)
        return ViewerClient(site.directory / "public.h5ad").cellxgene.app


def iter_routes(app):
    """Yield (method, rule) for every route."""
    for rule in app.url_map.iter_rules():
        yield from ((method, rule) for method in sorted(rule.methods - {"HEAD", "OPTIONS"}))


def expand_rule(rule, value):
    """Return the URLs of `rule` with `value` in its variables, and each choice of one that has fixed choices."""
    choices = re.search(r"<any\((.*?)\)", rule.rule)
    url = rule.rule.replace("<path:source_name>", "local")
    urls = [re.sub(r"<any.*?>", choice, url) for choice in (choices[1].split(", ") if choices else [""])]
    return [re.sub(r"<.*?>", value, re.sub(r"<int:.*?>", "0", url)) for url in urls]


def assert_indistinguishable(send_request):
    """Assert that `send_request(word)` gets one answer for both words, apart from the word that it sent."""
    answers = []
    for word in (RESTRICTED, ABSENT):
        response = send_request(word)
        answers.append((response.status_code, response.location or "", response.data.decode(errors="replace")))
    assert RESTRICTED not in str(answers[1]), response.request.url
    assert str(answers[0]).replace(RESTRICTED, ABSENT) == str(answers[1]), response.request.url


def send_once(client, method, url, **options):
    """Send a request that names nothing restricted, and assert that nothing restricted comes back."""
    response = client.open(url, method=method, **options)
    assert RESTRICTED.encode() not in response.data + str(response.headers).encode(), url
    return response


def test_no_portal_route_reveals_restricted_dataset(open_portal, site, tokens, viewer_app):
    TokenFile(tokens[0]).update_user(User("curator-a", groups=("lab",)))
    portal = open_portal(data_directory=site.directory, tokens=tokens[0], access=site.rules_path)
    member, outsider, pair = tokens[1]["curator-a"], tokens[1]["curator-b"], {"type_a": "B", "type_b": "T"}
    for path in (f"{RESTRICTED}.h5ad", f"{RESTRICTED}_annotations/labels.csv"):
        assert portal.get(f"/view/{RESTRICTED}/{path}/api/jobs", headers=member).status_code == 200
    for url in ("/compare.json", "/compare", "/datasets.json", "/", "/cache_status", "/cache_status.json"):
        assert RESTRICTED in portal.get(url, query_string=pair, headers=member).text

    paths = ["{0}", "{0}/{0}.h5ad", "{0}/{0}.h5ad/", "{0}/{0}_annotations/", "{0}/{0}_annotations/labels.csv/"]
    paths += ["public.h5ad.old/../{0}/{0}.h5ad/", "{0}/{0}.h5ad/static/assets/icon-1.png"]
    queries = [{"q": "{0}"}, {"type_a": "B", "type_b": "{0} type"}, pair | {"contrast:{0}/{0}.h5ad": "none"}]
    viewer_routes = [(method, url) for method, rule in iter_routes(viewer_app) for url in expand_rule(rule, "x")]
    requests = [
        (method, url)
        for method, rule in iter_routes(portal.application)
        for path in paths
        for url in expand_rule(rule, path)
        if "{0}" in url
    ]
    requests += [(method, f"/view/{path}{url}") for method, url in viewer_routes for path in (paths[1], paths[4][:-1])]
    for accept in ("text/html", "application/json"):
        headers = outsider | {"Accept": accept}
        for method, url in requests:
            assert_indistinguishable(
                lambda word: portal.open(url.format(word), method=method, headers=headers)  # noqa: B023
            )
    for method, rule in iter_routes(portal.application):
        # The three image formats have one source, and only SVG can be searched.
        for url in (url for url in expand_rule(rule, "public.h5ad") if not url.endswith((".png", ".pdf"))):
            send_once(portal, method, url, query_string=pair, headers=outsider)
            for query in queries if not rule.arguments - {"extension"} else ():
                assert_indistinguishable(
                    lambda word: portal.open(
                        url,  # noqa: B023
                        method=method,  # noqa: B023
                        query_string={key.format(word): text.format(word) for key, text in query.items()},  # noqa: B023
                        headers=outsider,
                    )
                )
    assert '<p id="count" role="status">1</p>' in portal.get("/", headers=outsider).text


def test_no_viewer_route_reveals_restricted_reference(viewer_app):
    client = viewer_app.test_client()
    with viewer_app.test_request_context(), reader_groups.set(frozenset(["lab"])):
        viewer_app.extensions["cellplasticity"].start_job(
            "annotate", RESTRICTED, lambda job: None, ViewerUser("member")
        )
    for path in ("layers", "resources", "jobs", "status", f"layers/{RESTRICTED}", "../../v0.2/schema"):
        url = f"{API_PREFIX}/{path}".replace("plasticity/v1/../../", "")
        assert RESTRICTED in client.get(url, headers=MEMBER).text, url

    values = ("{0}", "ko_{0}", "portal:{0}/{0}.h5ad", "cp_{0}_pred")
    for method, rule in iter_routes(viewer_app):
        if method == "GET":
            for url in expand_rule(rule, "annotate"):
                send_once(client, method, url, headers=OUTSIDER)
        model = getattr(viewer_app.view_functions[rule.endpoint], "request_model", None)
        fields = {"layer", "baseline", "reference"} | ({"name"} if method == "GET" else set())
        fields = fields & model.model_fields.keys() if model else {"annotation-name"} if "v0.2" in rule.rule else ()
        requests = [(url, None, value) for value in values[:2] for url in expand_rule(rule, value) if rule.arguments]
        requests += [
            (url, field, value) for field in fields for value in values for url in expand_rule(rule, "annotate")
        ]
        for url, field, value in requests:

            def send_request(word, method=method, url=url, field=field, value=value):
                arguments = {field: value.format(word)} if field else {}
                option = "query_string" if method == "GET" else "json"
                return client.open(url.format(word), method=method, headers=OUTSIDER, **{option: arguments})

            assert_indistinguishable(send_request)


def test_restricted_layer_cannot_be_replaced(site):
    with reader_groups.set(frozenset()), pytest.raises(InputError, match="is not available"):
        site.workspace.plan_request("annotate", {"name": RESTRICTED.upper(), "overwrite": True})


def test_worker_receives_restrictions(site):
    with reader_groups.set(frozenset()):
        get_entries = pickle.loads(pickle.dumps(bind_reader(site.workspace.repository.get_entries)))
    assert list(get_entries()) == ["annotate"]


def test_restriction_outlasts_reference_and_base_layer(site, tmp_path):
    shutil.copytree(site.directory, directory := tmp_path / "copy")
    (directory / RESTRICTED / f"{RESTRICTED}.h5ad").unlink()
    settings = site.settings.model_copy(update={"portal_directory": str(directory)})
    workspace = attach_portal_datasets(Workspace.open(directory / "public.h5ad"), settings)
    with pytest.raises(InputError, match="no longer available"):
        workspace.plan_rerun(RESTRICTED)
    workspace.repository.delete_layer(RESTRICTED)
    with reader_groups.set(frozenset()):
        assert workspace.repository.list_restricted_names() == {f"ko_{RESTRICTED}"}


def test_reference_from_manifest_is_restricted(open_portal, site, data_directory, tokens):
    shutil.copytree(site.directory / RESTRICTED, data_directory / RESTRICTED)
    shutil.copy(site.directory / "public.h5ad", data_directory / "cells.h5ad")
    manifest = f"annotate: {{reference: {RESTRICTED}/{RESTRICTED}.h5ad, n_folds: 2, adapt: false}}"
    (data_directory / "cells.cellplasticity.yaml").write_text(manifest)
    settings = site.settings.model_copy(update={"portal_directory": str(data_directory)})
    workspace = attach_portal_datasets(Workspace.open(data_directory / "cells.h5ad"), settings)
    workspace.run_manifest()
    with reader_groups.set(frozenset()):
        assert (workspace.repository.get_entries(), workspace.resources.list_resources()) == ({}, [])
        with pytest.raises(InputError, match="settings for this analysis are not available"):
            workspace.plan_request("annotate", {})
    portal = open_portal(tokens=tokens[0], access=site.rules_path)
    portal.get("/compare", headers=tokens[1]["facility"])  # waits for the summaries
    admin_row, row = (
        portal.get("/datasets.json", headers=tokens[1][user]).json[0] for user in ("facility", "curator-b")
    )
    assert (f"{RESTRICTED} type" in admin_row["types"], row["status"], row["types"]) == (True, "not annotated", [])
