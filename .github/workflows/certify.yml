# To gate your own optimizer, copy the `certify` job, install your project and fusecheck in its first step, and give
# `fusecheck certify` your --subject and --baseline. See docs/testing.md.
name: certify

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  certify:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - name: Set up DirectML
        run: fusecheck setup directml --system-packages
      - name: Certify
        run: |
          fusecheck certify --strict --runtime directml --runtime cpu \
            --html certificate.html --json certificate.json --junit certificate.xml --markdown summary.md
      - name: Summarize
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: certificate
          path: |
            certificate.*
            findings/

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
