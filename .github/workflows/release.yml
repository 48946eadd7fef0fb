# A tag vX.Y.Z gives a draft release with four binaries and their checksums.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

env:
  RUSTUP_TOOLCHAIN: "1.100"

defaults:
  run:
    shell: bash

jobs:
  build:
    permissions:
      contents: read
    strategy:
      matrix:
        # Debian 12 has an older glibc (2.36) than the runners, so its binaries run in more places.
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1.100-bookworm" }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, container: "rust:1.100-bookworm" }
          - { target: x86_64-apple-darwin, runner: macos-15-intel, container: "" }
          - { target: aarch64-apple-darwin, runner: macos-15, container: "" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release --target "$TARGET"
      - name: Check the version against the tag, and run the demo
        run: |
          program=target/$TARGET/release/copilot-supervisor
          diff <("$program" --version) <(echo "copilot-supervisor ${GITHUB_REF_NAME#v}")
          "$program" demo --json
      - name: Pack
        run: |
          name=copilot-supervisor-$GITHUB_REF_NAME-$TARGET
          mkdir "$name"
          cp "target/$TARGET/release/copilot-supervisor" README.md CHANGELOG.md LICENSE "$name"
          tar -czf "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: "*.tar.gz"
          if-no-files-found: error

  # The only job that can write runs none of the project's or its dependencies' code.
  publish:
    needs: build
    permissions:
      contents: write
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
