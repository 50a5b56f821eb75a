"""Time page loads in Chromium, from navigation to coloured cells, with 1 and with 50 stored knockouts."""

import argparse
import shutil
import time
from statistics import median

from playwright.sync_api import Browser, sync_playwright

import cellplasticity as cp
from benchmarks.harness import create_scratch_directory, launch_viewer, print_table, write_simulated


def measure_page_load(browser: Browser, url: str) -> float:
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        page, start_time = context.new_page(), time.perf_counter()
        page.goto(url)
        page.locator(".cp-legend[data-scale]").wait_for(timeout=600_000)
        page.wait_for_function("!document.querySelector('.bp3-loading, .bp3-spinner')", timeout=600_000)
        return time.perf_counter() - start_time


def main(n_cells: int) -> None:
    seconds = {}
    with create_scratch_directory() as directory, sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        path = write_simulated(directory / "cells.h5ad", n_cells)
        for n_knockouts in range(1, 51):
            cp.perturb(path, genes=[f"Gene{n_knockouts}"], random_sets=0)
            if n_knockouts in (1, 50):
                with launch_viewer(path) as url:
                    seconds[n_knockouts] = median(measure_page_load(browser, url) for _ in range(5))
    header = ["Cells", "One knockout, s", "Fifty, s", "Ratio (target 1.5)"]
    print_table(header, [[n_cells, seconds[1], seconds[50], seconds[50] / seconds[1]]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000)
    main(parser.parse_args().cells)
