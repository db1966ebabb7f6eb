name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The lab needs cgroup v1, which hosted runners lack. With CI unset, its tests are reported as
      # SKIPPED and do not fail the run. On a runner of your own that has it, run .ci/run as root.
      - run: env -u CI cargo xtask test

  release:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask release
      - name: The tag is the version
        run: test "$(target/dist/pgkeel --version)" = "pgkeel ${GITHUB_REF_NAME#v}"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag target/dist/pgkeel-* target/dist/SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
