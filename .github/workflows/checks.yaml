name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Keep the guest's kernel, which takes minutes to compile
        uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/lab/vm/kernel-*
          key: kernel-${{ hashFiles('lab/vm_build.py') }}
      # The lab needs Debian and root. It also needs the host's cgroup tree, and directories that
      # are not on overlayfs, because containerd and buildah mount overlays of their own.
      - name: Run .ci/run on Debian
        run: |
          mkdir -p "$RUNNER_TEMP/lab" "$RUNNER_TEMP/tmp"
          chmod 1777 "$RUNNER_TEMP/tmp"
          docker run --rm --init --privileged --cgroupns=host \
            --volume "$(command -v micromamba):/usr/local/bin/micromamba:ro" \
            --volume "$RUNNER_TEMP/lab:/lab" --env KOORDLET_LAB_CACHE=/lab \
            --volume "$RUNNER_TEMP/tmp:/tmp" \
            --volume "$PWD:/src" --workdir /src \
            debian:bookworm bash .ci/run
