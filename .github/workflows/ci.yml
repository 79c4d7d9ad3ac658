# Each job is one call of ./dev, in the system that the oldest dependencies come from.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  dev:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command:
          - lint
          - demo --min-dice 0.90
          - test
          - test python
          - test pytorch
          - test wheel
          - test headers
          - test sse2
          - test wide
          - test neon
          - test asan
          - test tsan
          - test fuzz
          - cuda check
          - emulate
    steps:
      - name: Install what the next steps use
        run: apt-get update -qq && apt-get install -qq -y bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run ${{ matrix.command }}
