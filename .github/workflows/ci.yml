name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run

  # The base install, which needs no compiler, and the tests that need neither torch nor a POSIX system.
  elsewhere:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install --only-binary ":all:" . hypothesis pandas pytest
      - run: python examples/cohort.py
      - run: python -m pytest tests/biomarkers tests/longitudinal tests/cohort/test_manifest.py tests/cohort/test_workbooks.py tests/cohort/test_summarise.py
