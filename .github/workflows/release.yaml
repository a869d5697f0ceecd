# Pushing a tag such as v0.1.0 publishes the image and the chart to this repository's packages, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v2
      - name: Check that the tag is the package's version
        run: test "$GITHUB_REF_NAME" = "v$(node --print 'require("./package.json").version')"
      - run: .ci/run
        env:
          # The runner is not root.
          ZEA_TEST_ROOT: skip

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Name the release
        run: |
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.REGISTRY }}/zea:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}
          provenance: mode=max
      - name: Package the chart and the manifests
        run: scripts/package-release.sh "$REGISTRY" release
      - name: Add the npm package, and each image's bill of materials and licences
        run: |
          npm pack --pack-destination release
          for arch in amd64 arm64; do
            for file in sbom.cdx.json THIRD-PARTY-NOTICES.txt; do
              docker run --rm --pull always --platform "linux/$arch" --entrypoint cat "$REGISTRY/zea:$VERSION" \
                "/usr/share/doc/zea/$file" > "release/$arch-$file"
            done
          done
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          helm push "release/zea-chart-$VERSION.tgz" "oci://$REGISTRY/charts"
          (cd release && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes \
            --notes "Image: \`$REGISTRY/zea:$VERSION@$DIGEST\`" release/* SHA256SUMS
