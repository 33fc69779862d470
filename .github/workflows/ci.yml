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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install msgfmt, a C++ compiler, and a font for the Chinese labels in the tests' pictures
        run: sudo apt-get update && sudo apt-get install --yes fonts-noto-cjk gettext g++
      - run: make lint
      - run: make docs
      - run: make test
      - run: make test-slow
