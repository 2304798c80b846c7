"""Puts `janitorctl` and `janitor-agent` into the wheel, side by side, since the one starts the other.

They come from the folder that JANITOR_BIN names, or else are built with cargo. Where there is no cargo, or
too old a one, `puccinialin` fetches a Rust toolchain into the user's cache.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = ("janitorctl", "janitor-agent")
OLDEST_GLIBC_MINOR = 28
ELF_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}


class ProgramsHook(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return [] if os.environ.get("JANITOR_BIN") or has_cargo(Path(self.root)) else ["puccinialin"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        given = os.environ.get("JANITOR_BIN")
        folder = Path(given).resolve() if given else build(Path(self.root))
        programs = [folder / name for name in PROGRAMS]
        for program in programs:
            if not os.access(program, os.X_OK):
                raise SystemExit(f"gpu-janitor: {program} is missing, or is not executable")
        # What is built here is promised to run only here.
        platform = portable_platform(programs) if given else re.sub(r"\W", "_", sysconfig.get_platform())
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {str(program): program.name for program in programs}


def has_cargo(root: Path) -> bool:
    """A distribution's own cargo is often too old."""
    if shutil.which("cargo") is None:
        return False
    said = subprocess.run(["cargo", "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"cargo 1\.(\d+)", said)
    needed = re.search(r'rust-version = "1\.(\d+)', (root / "Cargo.toml").read_text())
    return found is not None and needed is not None and int(found[1]) >= int(needed[1])


def build(root: Path) -> Path:
    """Returns the folder with the programs."""
    if shutil.which(os.environ.get("CC", "cc").split()[0]) is None:
        raise SystemExit("gpu-janitor: building from source needs a C compiler: install one, or use a wheel")
    environment = dict(os.environ)
    if not has_cargo(root):
        from puccinialin import setup_rust

        try:
            environment.update(setup_rust())
        except Exception as error:
            raise SystemExit(
                f"gpu-janitor: cannot fetch Rust ({error}): install it, or use a wheel"
            ) from error
    target = root / environment.get("CARGO_TARGET_DIR", "target")
    packages = [f"--package={name}" for name in PROGRAMS]
    command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target), *packages]
    if subprocess.run(command, cwd=root, env=environment, check=False).returncode != 0:
        raise SystemExit("gpu-janitor: cargo could not build the programs: its errors are above")
    return target / "release"


def portable_platform(programs: list[Path]) -> str:
    """The tag names the glibc that the programs really need, so that pip refuses where they would not start."""
    machines, minors = set(), []
    for program in programs:
        image = program.read_bytes()
        machine = ELF_MACHINES.get(int.from_bytes(image[18:20], "little"))
        if not image.startswith(b"\x7fELF") or machine is None:
            raise SystemExit(
                f"gpu-janitor: {program} is no Linux program for {', '.join(ELF_MACHINES.values())}"
            )
        machines.add(machine)
        minors += [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", image)]
    if len(machines) > 1:
        raise SystemExit(
            f"gpu-janitor: the programs are for different machines: {', '.join(sorted(machines))}"
        )
    return f"manylinux_2_{max([OLDEST_GLIBC_MINOR, *minors])}_{machines.pop()}"
