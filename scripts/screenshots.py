"""Regenerate docs/images: screenshots of the tutorial on the demo dataset, and the figures of the worked examples.

Run `PYTHONPATH=tests python scripts/screenshots.py` after a visible change to the panel, the report or the portal.
It reads the public data in `../shared`.
"""

import io
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

from anndata import read_h5ad
from browser_support import click_button, launch_chromium, open_tab, open_viewer, run_portal, run_viewer
from helpers import SHARED_DIRECTORY
from PIL import Image
from playwright.sync_api import expect

import cellplasticity as cp
from cellplasticity.plotting.render import render_figure

IMAGES_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def save_image(png_bytes, name):
    """Write docs/images/`name`.png with a 256-colour palette, which is a third of the size."""
    image = Image.open(io.BytesIO(png_bytes)).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        IMAGES_DIRECTORY / f"{name}.png", optimize=True
    )


def save_example_figures():
    atlas, cells, section = (
        read_h5ad(SHARED_DIRECTORY / "data" / f"{name}.h5ad")
        for name in ("pancreas_baron16", "pancreas_segerstolpe16", "moffitt18_merfish")
    )
    cp.annotate(cells, reference=atlas[atlas.obs["cell_type"] != "ductal"], label_key="cell_type")
    save_image(render_figure(cp.pl.reference_map(cells), "png", dpi=100), "reference_map")
    cp.spatial(section)
    save_image(render_figure(cp.pl.tissue(section, pairs="Excitatory:Inhibitory"), "png", dpi=100), "tissue")


def save_screenshot(page, name):
    # Wait for the graph's fade-in animation.
    time.sleep(1.5)
    save_image(page.screenshot(), name)


def save_tutorial_screenshots(page, download_directory):
    save_screenshot(page, "viewer")
    click_button(page, "CD14+ Monocyte – Dendritic")
    click_button(page, "Select hybrids")
    save_screenshot(page, "hybrids")
    page.get_by_test_id("undo").click()
    open_tab(page, "Knockout")
    page.get_by_label("Genes", exact=True).fill("FCGR3A, FTL, AIF1, LST1")
    click_button(page, "Knock out", exact=True)
    expect(page.locator("#cp-knockout .cp-finding")).to_be_visible()
    save_screenshot(page, "knockout")
    open_tab(page, "Analyse")
    click_button(page, "Which genes mark each type")
    click_button(page, "Run", exact=True)
    expect(page.locator(".cp-main-figure img")).to_be_visible()
    save_screenshot(page, "markers")
    click_button(page, "All layers")
    click_button(page, "Download a report")
    with page.expect_download() as download:
        click_button(page.get_by_role("dialog"), "Download")
    download.value.save_as(download_directory / "report.html")
    open_tab(page, "Review")
    page.locator(".cp-groups .cp-layer-name").first.click()
    save_screenshot(page, "review")
    page.goto((download_directory / "report.html").as_uri())
    save_screenshot(page, "report")


def save_naming_screenshot(browser, directory):
    adata = read_h5ad(SHARED_DIRECTORY / "data" / "kang18_ifnb.h5ad")
    adata = adata[adata.obs["condition"] == "ctrl"].copy()
    adata.obs = adata.obs[["sample"]]
    adata.write_h5ad(path := directory / "unlabelled.h5ad")
    with run_viewer(path) as viewer:
        page = open_viewer(browser, viewer.url)
        expect(page.get_by_role("button", name="Use these names")).to_be_visible()
        save_screenshot(page, "naming")


if __name__ == "__main__":
    save_example_figures()
    with tempfile.TemporaryDirectory() as temp_directory, launch_chromium() as browser:
        os.environ["XDG_DATA_HOME"] = temp_directory
        with run_viewer(None) as demo:
            save_tutorial_screenshots(open_viewer(browser, demo.url), Path(temp_directory))
        save_naming_screenshot(browser, Path(temp_directory))
        datasets = shutil.copytree(Path(temp_directory, "cellplasticity", "demo"), Path(temp_directory, "datasets"))
        with run_portal(datasets) as portal:
            landing_page = browser.new_page(viewport={"width": 1280, "height": 300})
            landing_page.goto(re.search(r"http://\S+", portal.output)[0])
            time.sleep(2)
            landing_page.reload()
            save_screenshot(landing_page, "portal")
