name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, ${{ matrix.constraints }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11", constraints: constraints.txt}
          - {os: ubuntu-latest, python: "3.13", constraints: constraints-colab.txt}
          - {os: macos-latest, python: "3.11", constraints: constraints.txt}
          - {os: windows-latest, python: "3.11", constraints: constraints.txt}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      CONSTRAINTS: ${{ matrix.constraints }}
      PYTHON: python
      PYTHONUTF8: "1" # nbdev reads notebooks in the system's encoding
      USAE_DEVICE: cpu # the Mac runners list a GPU that they cannot use
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: ${{ matrix.constraints }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models-${{ runner.os }}
      - run: ./run test
        shell: bash

  workflow:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: docker://rhysd/actionlint:1.7.7
