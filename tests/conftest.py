"""Fixtures for the tests of the whole loop, on `squares` and a tiny encoder."""

import logging
import os
import shutil
import signal
import sys
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from squares import WORDS, write_squares
from tiny import tiny_encoder

import unspur
from unspur import cli

# The expected values are the CPU's, so a GPU is hidden unless CUDA_VISIBLE_DEVICES names one.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """Holds the ``encoder/``, ``work/`` to copy, and a ``cache/`` that has all its images."""
    root = tmp_path_factory.mktemp("prepared")
    data = write_squares(root / "work/data")
    (root / "work/words.txt").write_text("\n".join(WORDS))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNSPUR_CACHE", str(root / "cache"))
        unspur.embed(data, encoder=tiny_encoder(root / "encoder"))
    return root


@pytest.fixture
def work(prepared, tmp_path, monkeypatch):
    """Change to a fresh folder that holds ``data/``, ``words.txt`` and the ``encoder``."""
    monkeypatch.setenv("UNSPUR_CACHE", str(prepared / "cache"))
    folder = shutil.copytree(prepared / "work", tmp_path / "work")
    (folder / "encoder").symlink_to(prepared / "encoder")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def find(work):
    """``find(data, out, **options)`` with the tiny encoder and vocabulary."""

    def find(data="data/train.csv", out="run", **options):
        return unspur.find(data, out, **{"encoder": "encoder", "vocabulary": WORDS} | options)

    return find


@pytest.fixture
def found(find):
    """The folder ``run``, made from the training table and the black box's outputs."""
    return find(predictions="data/outputs.csv")


@pytest.fixture
def command(capsys, monkeypatch):
    """``command("fix run")`` runs the command line in this process, as `subprocess.run` would."""

    def command(line, *more, status=0):
        arguments = [*line.split(), *map(str, more)]
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["unspur", *arguments])
            for name, value in {"handlers": [], "level": logging.NOTSET, "propagate": True}.items():
                patch.setattr(cli.log, name, value)
            cli.main()
        result = CompletedProcess(arguments, ended.value.code, *capsys.readouterr())
        assert result.returncode == status, result
        return result

    return command


@pytest.fixture(scope="session")
def program():
    """The installed ``unspur``, for tests that need a process of its own."""
    return str(Path(sys.executable).with_name("unspur"))


@pytest.fixture(scope="session", autouse=True)
def _children_hear_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and child processes would inherit it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The real encoder takes longest, so it starts first and the other worker does the rest."""
    items.sort(key=lambda item: item.path.name != "test_real_demo.py")
