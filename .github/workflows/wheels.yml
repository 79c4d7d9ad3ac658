# Builds the release wheels, as pyproject.toml describes them, and keeps them as artifacts.
name: Wheels

on:
  push:
    tags: ["*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build each wheel, and run it beside NumPy alone
        run: |
          python -m pip install cibuildwheel==4.4.0
          python -m cibuildwheel --output-dir wheelhouse
      - name: Test one beside PyTorch, which has its own OpenMP
        run: |
          python -m pip install --no-cache-dir wheelhouse/*-cp312-*.whl torch pytest
          python -m pytest python/tests/test_{threads,conv,spd}.py
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error
