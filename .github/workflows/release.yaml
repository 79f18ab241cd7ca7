# Pushing the tag v<version> releases that version. docs/development/releasing.md lists its settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  validate:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag, the changelog and the settings
        id: version
        run: |
          fail() { echo "::error::$1"; exit 1; }
          version=$(make --silent version)
          [ "$GITHUB_REF_NAME" = "v$version" ] || fail "the tag is $GITHUB_REF_NAME, but pyproject.toml has $version"
          grep -qxF "## $version" CHANGELOG.md || fail "CHANGELOG.md has no section for $version"
          [ -n "$IMAGE" ] || fail "set the repository variable IMAGE to REGISTRY/OWNER/koordlet"
          echo "version=$version" >>"$GITHUB_OUTPUT"

  checks:
    needs: validate
    uses: ./.github/workflows/checks.yaml

  # Each architecture is built on its own kind of machine, so nothing is emulated.
  build:
    needs: [validate, checks]
    strategy:
      matrix:
        include:
          # The oldest runners, because a wheel needs a C library at least as new as its builder's.
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      VERSION: ${{ needs.validate.outputs.version }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make dist IMAGE="$IMAGE"
      - run: make image BUILDER=docker IMAGE="$IMAGE" TAG="$VERSION-$ARCH"
      - name: Check that the image starts
        run: docker run --rm "$IMAGE:$VERSION-$ARCH" --version | grep -F koordlet
      - name: Push the image
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv REGISTRY_PASSWORD | docker login --username "$REGISTRY_USERNAME" --password-stdin "${IMAGE%%/*}"
          docker push "$IMAGE:$VERSION-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: ${{ matrix.arch == 'amd64' && 'dist/*' || 'dist/*.whl' }} # the rest is the same

  publish:
    needs: [validate, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      VERSION: ${{ needs.validate.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - name: Join both images under one tag
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv REGISTRY_PASSWORD | docker login --username "$REGISTRY_USERNAME" --password-stdin "${IMAGE%%/*}"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the wheels, the sdist and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v heading="## $VERSION" '/^## /{found = ($0 == heading); next} found' CHANGELOG.md >notes.md
          options=(--verify-tag --title "$VERSION" --notes-file notes.md)
          if [[ $VERSION == *-* ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${options[@]}" dist/*
