"""Start real viewers and the stock gateway on loopback, and drive them with Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import requests
from playwright.sync_api import expect, sync_playwright

CLI_PATH = str(Path(sys.executable).with_name("cellplasticity"))
VIEWER_READY_MESSAGE = "[cellxgene] Type CTRL-C at any time to exit."
API_PATH = "api/plasticity/v1/"
# Long enough that only a hang exceeds it, even on a loaded machine.
TIMEOUT_SECONDS = 300
# The gateway's own `main` listens on every interface.
STOCK_GATEWAY_SCRIPT = "from cellxgene_gateway import env, gateway; gateway.app.run('127.0.0.1', env.gateway_port)"
# The stock gateway allocates viewer ports from 8000 upwards, so concurrent gateways need different offsets.
PORT_OFFSET_SCRIPT = (
    "from cellxgene_gateway import backend_cache; is_port_in_use = backend_cache.is_port_in_use; "
    "backend_cache.is_port_in_use = lambda port: port < {first_port} or is_port_in_use(port); "
)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, description="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_SECONDS} s waiting for {description}."
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class RunningServer:
    """A server that a test started. `url` ends with a slash."""

    process: subprocess.Popen
    log_path: Path
    url: str = ""
    headers: dict | None = None

    @property
    def output(self):
        return self.log_path.read_text(errors="replace")

    def with_path(self, path, headers=None):
        """Return a copy with `path` appended to `url`, and with `headers` if they are given."""
        return replace(self, url=self.url + path, headers=headers or self.headers)

    def send_request(self, path, body=None):
        """Send a GET request, or a POST request if `body` is given."""
        method = "GET" if body is None else "POST"
        return requests.request(method, self.url + path, json=body, headers=self.headers, timeout=TIMEOUT_SECONDS)

    def call_api(self, path, body=None):
        """Send a request to the plasticity API, assert that it succeeds, and return its JSON body."""
        response = self.send_request(API_PATH + path, body)
        assert response.ok, response.text
        return response.json()

    def wait_for_job(self, job):
        """Return the final status of `job`, which is a job id or the response that started the job."""
        path = f"jobs/{job['job'] if isinstance(job, dict) else job}"

        def get_final_status():
            status = self.call_api(path)
            return None if status["state"] in ("queued", "running") else status

        return wait_until(get_final_status, "the job")

    def list_obs_columns(self):
        """Return the names of the obs columns in cellxgene's schema."""
        schema = self.send_request("api/v0.2/schema").json()["schema"]
        return [column["name"] for column in schema["annotations"]["obs"]["columns"]]


@contextmanager
def run_server(command, ready_message, env=None, cwd=None):
    """Run `command` for the duration of the block. The block starts once the output contains `ready_message`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        log_path = Path(temp_directory, "output.log")
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                [str(argument) for argument in command],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | {name: str(value) for name, value in (env or {}).items()},
                cwd=cwd or temp_directory,
                start_new_session=True,
            )
        server = RunningServer(process, log_path)
        try:
            wait_until(lambda: ready_message in server.output or process.poll() is not None, "the server to start")
            assert ready_message in server.output, server.output
            yield server
        finally:
            # The process group contains only this server and the viewers that it started.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def run_viewer(path, *options, env=None):
    """Run `cellplasticity launch` on a free port, or `cellplasticity demo` if `path` is None."""
    subcommand = ["demo"] if path is None else ["launch", path]
    command = [CLI_PATH, *subcommand, "--host", "127.0.0.1", "--port", "0", *options]
    with run_server(command, VIEWER_READY_MESSAGE, env) as server:
        yield replace(server, url=re.search(r"go to (http://\S+)", server.output)[1] + "/")


@contextmanager
def run_stock_gateway(data_directory, env=None):
    """Run the unmodified cellxgene-gateway, with `cellplasticity` as its viewer command."""
    port = find_free_port()
    settings = {"CELLXGENE_LOCATION": CLI_PATH, "CELLXGENE_DATA": data_directory, "GATEWAY_PORT": port} | (env or {})
    script = PORT_OFFSET_SCRIPT.format(first_port=10_000 + port % 20_000) + STOCK_GATEWAY_SCRIPT
    with run_server([sys.executable, "-c", script], "Running on", settings) as server:
        yield replace(server, url=f"http://127.0.0.1:{port}/")


@contextmanager
def run_portal(datasets_directory, *options, env=None, port=None):
    """Run `cellplasticity gateway`, and stop it with SIGTERM as a service manager would."""
    port = port or find_free_port()
    command = [CLI_PATH, "gateway", datasets_directory, "--port", port, *options]
    with run_server(command, "The portal is at", env) as server:
        try:
            yield replace(server, url=f"http://127.0.0.1:{port}/")
        finally:
            server.process.terminate()
            server.process.wait(TIMEOUT_SECONDS)


def has_exited(process):
    """Return whether `process` has exited. A zombie counts, since PID 1 of a container may never reap it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def launch_chromium():
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000 / 5)
    with sync_playwright() as playwright:
        # The viewer draws with WebGL, which without a GPU needs the software renderer.
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        # Compositing every frame with that renderer would take several times more CPU time.
        flags.append("--disable-gpu-compositing")
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        try:
            yield browser
        finally:
            browser.close()


def open_viewer(browser, url, viewport_size=(1280, 720), **options):
    """Open `url` in a new browser context, and return the page once the panel has rendered.

    `page.errors` collects uncaught errors. `page.external_requests` collects the URLs of non-loopback requests, which
    are blocked.
    """
    context = browser.new_context(viewport={"width": viewport_size[0], "height": viewport_size[1]}, **options)
    context.set_default_timeout(TIMEOUT_SECONDS * 1000 / 5)
    page = context.new_page()
    page.errors, page.external_requests = [], []

    def block_request(route):
        page.external_requests.append(route.request.url)
        route.abort()

    context.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/]|localhost[:/])"), block_request)
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.goto(url)
    wait_for_panel(page)
    return page


@contextmanager
def open_checked_page(browser, url):
    """Open the viewer for the block, then assert that it had no uncaught errors or external requests."""
    page = open_viewer(browser, url)
    try:
        yield page
        assert page.errors == page.external_requests == []
    finally:
        page.context.close()


def wait_for_panel(page):
    panel = page.locator("#cellplasticity[data-ready]")
    panel.or_(page.get_by_text("error loading cellxgene")).wait_for(timeout=TIMEOUT_SECONDS * 1000)
    assert panel.count(), "cellxgene could not load the dataset."


def reset_shared_page(page):
    """Close any dialog, clear the cell selection, and return the Layers tab to its list."""
    page.keyboard.press("Escape")
    evaluate_in_viewer(page, "viewer.hasSelection() ? viewer.selectRows(null) : null")
    if page.locator(".cp-result:not([hidden])").count():
        click_button(open_tab(page, "Layers"), "All layers")


def open_knockout_form(page):
    """Open the Knockout tab, remove the picked genes and gene sets, and return the tab's locator."""
    form = open_tab(page, "Knockout")
    for target in ("sets", "genes"):
        form.get_by_label("What to change").select_option(target)
        while (remove_buttons := form.locator(".cp-chip button:visible")).count():
            remove_buttons.first.click()
    return form


def open_tab(page, name):
    """Switch to one of the panel's tabs, and return the locator of its content."""
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def click_button(scope, name, **options):
    """Click the first button named `name` in `scope`, which is a page or a locator."""
    scope.get_by_role("button", name=name, **options).first.click()


def locate_sidebar_column(page, column):
    return page.get_by_test_id(f"colorby-{column}")


def wait_for_colouring(page, pattern):
    """Wait until the name of the column, gene or gene set that colours the cells matches `pattern`, and return it."""

    def match_colour_source():
        return re.fullmatch(pattern, evaluate_in_viewer(page, "viewer.getColourSource()") or "")

    return wait_until(match_colour_source, f"colouring by {pattern}")[0]


def evaluate_in_viewer(page, expression):
    """Evaluate a JavaScript `expression` in which `viewer` is the panel's cellxgene adapter module."""
    module = f"await import(new URL('{API_PATH}static/cellxgene.js', location.href))"
    return page.evaluate(f"async () => {{ const viewer = {module}; return {expression}; }}")


def select_with_lasso(page, left=0.05, top=0.15, right=0.55, bottom=0.9):
    """Lasso a rectangle, given in fractions of the graph's size, and return the number of selected cells."""
    box = page.locator("[data-testid=layout-graph]").bounding_box()
    initial_count = evaluate_in_viewer(page, "viewer.countSelectedCells()")
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top + 0.005)]
    points = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in corners]
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point, steps=3)
    page.mouse.up()
    wait_until(lambda: evaluate_in_viewer(page, "viewer.countSelectedCells()") != initial_count, "the lasso to select")
    return evaluate_in_viewer(page, "viewer.countSelectedCells()")
