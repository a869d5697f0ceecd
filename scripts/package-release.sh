#!/usr/bin/env bash
# Writes the chart and the plain manifests to a folder, with REGISTRY/zea as their image. Needs helm and kubectl.
set -euo pipefail
if [ $# -ne 2 ] || ! [[ $1 =~ ^[a-z0-9][-a-z0-9_.:/]*[a-z0-9]$ ]]; then
  echo "usage: $0 REGISTRY FOLDER, with a registry such as registry.example.com/storage" >&2
  exit 2
fi
registry=$1
mkdir -p -- "$2"
folder=$(cd -- "$2" && pwd)
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

cp -R "$root/charts/zea" chart
cp -R "$root/deploy" deploy
sed -e "s|^  registry: localhost\$|  registry: \"$registry\"|" -e '/No image is published/d' \
  "$root/charts/zea/values.yaml" >chart/values.yaml
helm package chart >/dev/null
# Renamed, because `npm pack` gives its file the same name.
chart=$(echo zea-*.tgz)
mv "$chart" "$folder/zea-chart-${chart#zea-}"

manifest() {
  printf 'resources: [%s]\nimages: [{name: localhost/zea, newName: "%s/zea"}]\n' "$2" "$registry" >kustomization.yaml
  kubectl kustomize . >"$folder/$1.yaml"
}
manifest zea deploy
manifest zea-replicated "deploy/namespace, deploy/replicated"
manifest zea-local "deploy/namespace, deploy/local"
