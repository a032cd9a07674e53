# What no offline machine can test: upstream's own downloads, programs and conformance suite.
name: upstream
on:
  push:
    branches: [main]
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: upstream-${{ github.ref }}
  cancel-in-progress: true
jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo build --release --locked
      - uses: actions/upload-artifact@v4
        with:
          name: careen-${{ matrix.runner }}
          path: target/release/careen
  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        kubernetes:
          - {minor: "1.33", from: "1.33.0"}
          - {minor: "1.34", from: "1.33"}
          - {minor: "1.35", from: "1.34"}
          - {minor: "1.36", from: "1.35"}
          - {minor: "1.37", from: "1.36"}
    name: ${{ matrix.kubernetes.minor }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    env:
      MINOR: ${{ matrix.kubernetes.minor }}
      FROM: ${{ matrix.kubernetes.from }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: careen-${{ matrix.runner }}
      - run: sudo install careen /usr/local/bin/ && careen doctor
      - run: scripts/test-upstream up "$MINOR"
      - run: scripts/test-upstream upgrade "$MINOR" "$FROM"
      - run: scripts/test-upstream conformance "$MINOR"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ matrix.kubernetes.minor }}-${{ matrix.runner }}
          path: target/upstream
