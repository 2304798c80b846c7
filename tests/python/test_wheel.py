"""The ways to install it."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from conftest import INSTALLED, PROGRAMS

SCRATCH = PROGRAMS.parent
WHEEL = next(SCRATCH.glob("*.whl"))
VERSION = re.search(r'(?m)^version = "(.*)"', (SCRATCH / "source/Cargo.toml").read_text())[1]
# A stand-in, since a real build takes minutes. The programs that it makes print their arguments.
CARGO = """#!/bin/sh
[ "$1" != --version ] || exec echo cargo {version}
[ "$1 $2 $3 $4" = "build --release --locked --target-dir" ] && mkdir -p "$5/release" || exit 1
cp /bin/echo "$5/release/janitorctl" && cp /bin/echo "$5/release/janitor-agent"
"""


def stand_in_cargo(folder, version):
    folder.mkdir()
    (folder / "cargo").write_text(CARGO.format(version=version))
    (folder / "cargo").chmod(0o755)
    return folder


def backend(machine, call):
    code = f"import os, hatchling.build as it; os.chdir({str(machine.folder / 'source')!r}); print(it.{call})"
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=machine.environment, capture_output=True, text=True, check=False)


@pytest.fixture
def source(machine):
    return shutil.copytree(SCRATCH / "source", machine.folder / "source")


def test_it_is_typed_depends_on_nothing_and_has_both_programs(machine):
    installed = metadata.distribution("gpu-janitor")
    assert (installed.version, installed.requires) == (VERSION, None)
    assert Path(installed.locate_file("gpu_janitor/py.typed")).is_relative_to(INSTALLED.parent)
    assert "gpu_janitor/py.typed" in map(str, installed.files)
    assert VERSION in machine.run(INSTALLED / "janitor-agent", "--version")
    del machine.environment["PYTHONPATH"]
    assert machine.script("print([gpu.index for gpu in gpu_janitor.gpus()])") == "[0, 1]\n"


def test_its_tag_names_the_glibc_that_the_programs_need(machine):
    versions = machine.run("readelf", "--version-info", PROGRAMS / "janitorctl", PROGRAMS / "janitor-agent")
    needed = max(28, *map(int, re.findall(r"GLIBC_2\.(\d+)", versions)))
    assert f"-py3-none-manylinux_2_{needed}_" in WHEEL.name


def test_uvx_runs_it(machine):
    uvx = [PROGRAMS / "uvx", "--offline", "--python", sys.executable, "--from", WHEEL]
    assert machine.run(*uvx, "janitorctl", "gauge").startswith("GPU 0")


def test_pip_builds_it_from_a_git_url(machine, source):
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        machine.run("git", "-C", source, *words.split())
    machine.environment["PATH"] = f"{stand_in_cargo(machine.folder / 'rust', '1.999.0')}:/usr/bin:/bin"
    target = machine.folder / "target"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", target]
    machine.run(*pip, f"git+file://{source}")
    machine.environment["PYTHONPATH"] = str(target)
    found = machine.script("print(gpu_janitor.janitorctl.find())").strip()
    assert found == str(target / "bin/janitorctl") and machine.run(found, "built") == "built\n"


def test_with_too_old_a_cargo_it_asks_for_a_toolchain_and_uses_that(machine, source):
    machine.environment["PATH"] = f"{stand_in_cargo(machine.folder / 'old', '1.75.0')}:/usr/bin:/bin"
    (machine.folder / "old/cargo").write_text("#!/bin/sh\necho cargo 1.75.0; exit 1")
    assert backend(machine, "get_requires_for_build_wheel()").stdout == "['puccinialin']\n"
    path = f"{stand_in_cargo(machine.folder / 'fetched', '1.999.0')}:/usr/bin:/bin"
    (machine.folder / "puccinialin.py").write_text(f"def setup_rust(): return {{'PATH': {path!r}}}")
    machine.environment["PYTHONPATH"] += f":{machine.folder}"
    assert "-py3-none-linux_" in backend(machine, "build_wheel('.')").stdout


def test_a_folder_without_the_programs_is_named(machine, source):
    machine.environment["JANITOR_BIN"] = str(source)
    assert f"{source}/janitorctl is missing" in backend(machine, "build_wheel('.')").stderr
