import { DATABASE_GROUP } from "./names.ts";

/** Where the LINSTOR image's entry point looks for a program to run first, with the controller's Lease held. */
export const PRE_START = "/usr/bin/pre-start.sh";

/**
 * Saves the database in Secrets before a schema migration, or fails and so prevents it. The entry point would take a
 * backup too, but reads each table at its oldest version, which drops columns, and goes on when a part cannot be
 * stored. It takes none if the Secret made last here exists. Names, types and labels are the same as its own.
 * The arguments are for tests.
 */
export const MIGRATION_BACKUP = `#!/bin/bash
set -eEuo pipefail
tool="\${1:-/usr/share/linstor-server/bin/linstor-config}" work="\${2:-/run/migration}/zea" status="\${3:-/dev/termination-log}"
group=${DATABASE_GROUP} name="\${BACKUP_NAME:-linstor-backup-for-$(hostname)}"
config="\${4:-/etc/linstor}"
# A database elsewhere is not in these tables.
if ! grep -Eq "connection_url *= *.k8s" "$config/linstor.toml"; then exit 0; fi
rm -rf "$work"
mkdir -p "$work/tables"
cd "$work"
stop() { echo "$1" | tee "$status"; exit 1; }
trap '[ "$BASH_SUBSHELL" = 0 ] || exit 1; stop "no migration has run, because the database cannot be saved in the Secrets $name: $(tail -c 300 "$work/errors")"' ERR
exec 2> errors

kubectl get crds --no-headers > all
mapfile -t crds < <(grep -o "^[a-z0-9]*\\.$group" all || true)
if [ "\${#crds[@]}" = 0 ]; then exit 0; fi
restoring=
if grep -q "^rollback\\.$group" all; then
  restoring=$(kubectl get "rollback.$group" zea-restore --ignore-not-found -o name)
fi
if [ -n "$restoring" ]; then stop "the database is only half restored; run zea backup restore again"; fi
if "$tool" all-migrations-applied --logs=/var/log/linstor-controller --config-directory="$config" 2>&1; then exit 0; fi
# After a migration that failed half way, the first backup is the good one.
saved=$(kubectl get secret "$name" --ignore-not-found -o name)
if [ -n "$saved" ]; then exit 0; fi

kubectl get crds "\${crds[@]}" -o yaml > tables/crds.yaml
kubectl get crds -o jsonpath='{range .items[?(@.spec.group=="'$group'")]}{.spec.names.plural} {.spec.versions[?(@.storage==true)].name}{"\\n"}{end}' > versions
[ "$(wc -l < versions)" = "\${#crds[@]}" ]
while read -r table version; do
  kubectl get --raw "/apis/$group/$version/$table" > "tables/$table.$group.yaml"
done < versions
(cd tables && tar -czf ../backup.tar.gz -- *.yaml)
split -d -a 4 -b 512k backup.tar.gz part-

secret() {
  printf '{"apiVersion":"v1","kind":"Secret","type":"piraeus.io/%s","metadata":{"name":"%s",%s},"data":{%s}}\\n' "$@"
}
store() { kubectl apply --server-side --force-conflicts --validate=false -f "$1"; }
label='"labels":{"piraeus.io/backup":"'"$name"'"}'
for part in part-*; do
  secret linstor-backup-part "$name-\${part#part-}" "$label" '"backup.tar.gz":"'"$(base64 -w0 "$part")"'"'
done > parts.json
store parts.json
kubectl get -f parts.json -o json | grep '^ *"backup.tar.gz": ' | cut -d '"' -f 4 | base64 -d > stored.tar.gz
sum=$(sha256sum < backup.tar.gz)
[ "$sum" = "$(sha256sum < stored.tar.gz)" ] || { echo "what was read back differs" >&2; false; }
secret linstor-backup "$name" '"annotations":{"piraeus.io/backup-version":"2","zea.piraeus.io/sha256":"'"\${sum%% *}"'"}' "" > whole.json
store whole.json
`;
