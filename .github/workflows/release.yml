# Builds the release's files, and keeps them as artifacts of the run. It publishes nothing.
name: Release files

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Rust and rpmbuild
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          sudo apt-get update
          sudo apt-get install --yes rpm python3-venv
      - name: Build the packages, the tarball and the wheel
        run: deploy/package
      - name: Try the wheel in an empty environment
        working-directory: ${{ runner.temp }}
        run: |
          python3 -m venv empty
          empty/bin/pip install --no-index "$GITHUB_WORKSPACE"/target/packages/*-manylinux_2_28_*.whl
          empty/bin/janitorctl --version
          empty/bin/python -c 'import gpu_janitor; print(gpu_janitor.gpus())'
      - uses: actions/upload-artifact@v4
        with:
          name: gpu-janitor-${{ matrix.machine }}
          path: target/packages/
          if-no-files-found: error
