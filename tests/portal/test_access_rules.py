"""The rules file: which groups may read which datasets, and how a faulty file fails."""

import unicodedata
from ipaddress import ip_network

import pytest

from cellplasticity.engine.portal_datasets import PortalDatasets, reader_groups
from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.tokens import TokenFile, User

NAMES = ("cells", "lab/one", "lab/patients", "lab/open/two", "lab-b/three")
RULES = "/: everyone\nlab/: [lab, no]\nlab/patients.h5ad: clinic, ethics\nlab/open: everyone\nlab-b: []\n"


@pytest.fixture
def rules_path(tmp_path, data_directory):
    for name in NAMES:
        (data_directory / name).parent.mkdir(exist_ok=True)
        (data_directory / f"{name}.h5ad").touch()
    (path := tmp_path / "access.yaml").write_text(RULES)
    return path


@pytest.fixture
def list_readable(data_directory, rules_path):
    datasets = PortalDatasets.from_roots(data_directory, None, (), rules_path)

    def list_names(*groups):
        with reader_groups.set(frozenset(groups)):
            return {name.removeprefix("portal:").removesuffix(".h5ad") for name in datasets.list_names()}

    return list_names


@pytest.fixture
def portal(open_portal, rules_path, tokens):
    TokenFile(tokens[0]).update_user(User("curator-a", groups=("lab",)))
    return open_portal(tokens=tokens[0], access=rules_path)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [((), set()), (("lab",), {"lab/one"}), (("no",), {"lab/one"}), (("ethics", "Lab"), {"lab/patients"})],
)
def test_nearest_rule_decides(list_readable, groups, expected):
    assert list_readable(*groups) == {"cells", "lab/open/two"} | expected


def test_dataset_without_rule_is_denied(list_readable, rules_path):
    rules_path.write_text("lab: everyone")
    assert list_readable() == {"lab/one", "lab/patients", "lab/open/two"}


def test_rules_saved_on_windows_are_read(list_readable, rules_path):
    expected = list_readable("lab")
    for encoding in ("utf-8-sig", "utf-16"):
        rules_path.write_text(RULES, encoding, newline="\r\n")
        assert list_readable("lab") == expected


def test_renamed_directory_stays_restricted(list_readable, data_directory):
    (data_directory / "lab-b").rename(data_directory / "lab-c")
    assert list_readable() == {"lab/open/two"}


def test_renamed_dataset_restricts_only_its_directory(list_readable, data_directory):
    (data_directory / "lab/patients.h5ad").rename(data_directory / "lab/cohort.h5ad")
    assert list_readable("lab") == list_readable("clinic") == {"cells", "lab/open/two"}
    assert "lab/cohort" in list_readable("lab", "clinic")


@pytest.mark.parametrize("name", ["LAB-É", unicodedata.normalize("NFD", "lab-é")])
def test_other_spelling_of_restricted_directory_is_denied(list_readable, data_directory, rules_path, name):
    for directory in ("lab-é", name):
        (data_directory / directory).mkdir(exist_ok=True)
    (data_directory / name / "four.h5ad").touch()
    rules_path.write_text("/: everyone\nlab-é: [lab]", "utf-8")
    assert list_readable() == set(NAMES)


def test_link_does_not_lift_rule_of_its_target(list_readable, data_directory):
    (data_directory / "link.h5ad").symlink_to("lab/one.h5ad")
    (data_directory / "alias").symlink_to("lab")
    assert list_readable() == {"cells", "lab/open/two", "alias/open/two"}
    assert {"link", "alias/one"} <= list_readable("lab")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rules"),
        ("- lab", "no rules"),
        ("/: everyone\nlab: [lab", "line 2"),
        ("/: everyone\nlab:", "line 2 is not a path with a list of groups"),
        ("/: everyone\nlab:\n  groups: [lab]", "line 2 is not a path"),
        ("/: everyone\nlab: [lab]\nlab/: everyone", "lines 2 and 3 both name 'lab'"),
        ("/: everyone\nlab/*.h5ad: [lab]", "line 2"),
        ("/: everyone\n../lab: [lab]", "line 2"),
        ("/: everyone\n\0", "not YAML"),
        (None, "cannot be read"),
    ],
)
def test_malformed_rules_fail_closed(list_readable, data_directory, rules_path, text, cause):
    rules_path.unlink() if text is None else rules_path.write_text(text)
    assert list_readable("lab") == set()
    assert cause in PortalDatasets.from_roots(data_directory, None, (), rules_path).load_rules().error


def test_malformed_rules_are_explained_only_to_administrator(portal, rules_path, tokens, caplog):
    rules_path.write_text("/: everyone\nlab: [lab\n")
    for path in ("/", "/view/cells.h5ad/"):
        response = portal.get(path, headers=tokens[1]["curator-a"])
        assert (response.status_code, response.json["error"]) == (
            503,
            "The portal's access rules have an error. Tell its administrator.",
        )
    page = portal.get("/", headers=tokens[1]["facility"]).text
    assert "line 3: expected" in page and "lab/one.h5ad" in page
    assert caplog.text.count("line 3: expected") == 1
    rules_path.write_text(RULES)
    assert portal.get("/", headers=tokens[1]["curator-a"]).status_code == 200


def test_changes_apply_to_running_viewer(portal, rules_path, tokens):
    def get_status():
        return portal.get("/view/lab/one.h5ad/api/jobs", headers=tokens[1]["curator-a"]).status_code

    assert get_status() == 200
    rules_path.write_text("lab: [other]")
    assert get_status() == 404
    TokenFile(tokens[0]).update_user(User("curator-a", groups=("other",)))
    assert get_status() == 200


def test_missing_dataset_is_named_without_its_route(portal, tokens):
    response = portal.get("/view/gone.h5ad/api/plasticity/v1/jobs", headers=tokens[1]["curator-a"])
    assert response.json["error"].startswith("There is no dataset 'gone.h5ad'.")


@pytest.mark.parametrize(("groups_header", "expected_status"), [("X-Groups", 200), (None, 404)])
def test_proxy_groups_count_only_if_header_is_configured(open_portal, rules_path, groups_header, expected_status):
    proxy = {"trusted_proxies": (ip_network("127.0.0.1"),), "proxy_secret": "s" * 20}
    portal = open_portal(access=rules_path, groups_header=groups_header, **proxy)
    groups = dict.fromkeys(("X-Groups", "X-Forwarded-Groups", "X-Cellplasticity-Groups"), "other, lab")
    headers = {"X-Forwarded-User": "user-a", "X-Proxy-Secret": "s" * 20} | groups
    assert portal.get("/view/lab/one.h5ad/api/jobs", headers=headers).status_code == expected_status


def test_incomplete_access_settings_are_refused(open_portal, data_directory, rules_path, tokens):
    with pytest.raises(InputError, match="--access needs users to sign in"):
        PortalSettings(data_directory, access=rules_path)
    with pytest.raises(InputError, match="--groups-header needs"):
        PortalSettings(data_directory, tokens=tokens[0], access=rules_path, groups_header="X-Groups")
    TokenFile(tokens[0]).update_user(User("curator-a", groups=("lab",)))
    with pytest.raises(InputError, match="have groups"):
        open_portal(tokens=tokens[0])
    rules_path.write_text("lab")
    with pytest.raises(InputError, match="no rules"):
        open_portal(tokens=tokens[0], access=rules_path)
