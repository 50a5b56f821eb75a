"""Build the library without the command line and the viewer, from the declarations in ../setup.cfg."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

config = ConfigParser()
config.read_string((Path(__file__).resolve().parents[1] / "setup.cfg").read_text())

setup(
    **{key: config["metadata"][key] for key in ("name", "version", "description", "license_expression")},
    python_requires=config["options"]["python_requires"],
    install_requires=config["options"]["library_requires"].split(),
    extras_require={extra: config["options.extras_require"][extra].split() for extra in ("torch", "dask")},
    packages=find_packages(include=["cellplasticity*"]),
    package_data={"": config["options.package_data"]["*"].split(", ")},
    entry_points={"cellplasticity.annotators": config["options.entry_points"]["cellplasticity.annotators"]},
)
