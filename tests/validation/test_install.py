"""The README's first block runs outside the checkout, however the package was installed."""

import os
import subprocess
import sys

import pytest

from tests.test_docs import PAGES, ROOT

pytestmark = pytest.mark.validation


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs commands in a folder with a clone, the README's block, and a new environment."""
    folder = tmp_path_factory.mktemp("install")
    (folder / "first.py").write_text(PAGES[ROOT / "README.md"][0])
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run(*command):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("git", "clone", str(ROOT), "clone")
    run(sys.executable, "-m", "venv", "venv")
    run.folder = folder
    return run


def test_from_a_wheel(run):
    run("venv/bin/pip", "wheel", "--no-deps", "./clone")
    run("venv/bin/pip", "install", *run.folder.glob("*.whl"))
    assert "mcse_z" in run("venv/bin/python", "first.py")


def test_from_a_git_url(run):
    run("venv/bin/pip", "uninstall", "--yes", "pymc-iscl")
    run("venv/bin/pip", "install", f"git+{(run.folder / 'clone').as_uri()}")
    assert "mcse_z" in run("venv/bin/python", "first.py")


def test_uv_run(run):
    run("venv/bin/pip", "install", "uv")
    command = ["venv/bin/uv", "run", "--python", sys.executable, "--project", "clone"]
    assert "mcse_z" in run(*command, "python", "first.py")
