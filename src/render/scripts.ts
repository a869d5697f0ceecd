/** Shell scripts that run in the LINSTOR image. Their text is fixed; paths come as arguments. */
import { NEWER_EXT4_FEATURE, NEWER_XFS_FEATURES } from "../api/oldest-kernel.ts";
import { KEYSTORE_PASSWORD } from "./tls.ts";

/**
 * Writes the satellite's LVM configuration: the host's, except that LVM neither scans DRBD devices (they block when
 * I/O is suspended, and may hold a guest's volume groups) nor calls dmeventd, which the container cannot reach.
 * A host with no LVM has no udev rules for it, so there LVM must create its device nodes itself.
 * As the last init container, it also leaves the loaded DRBD version in the pod's status, where reading it costs no exec.
 * And it removes DRBD configuration files that a power cut has left empty. The satellite writes each anew, but before
 * LINSTOR 1.34.0 it brings up no volume at all while there is an empty one. They hold DRBD's shared secrets and this
 * script is traced, so their text must never be part of a command.
 */
export const LVM_SETUP = `host="\${1:-/host/etc/lvm}" target="\${2:-/etc/lvm}"
version="\${3:-/sys/module/drbd/version}" status="\${4:-/dev/termination-log}" resources="\${5:-/var/lib/linstor.d}"
set -- activation/monitoring=0 'devices/global_filter=["r|^/dev/drbd|"]'
if [ ! -e "$host/lvm.conf" ]; then
  set -- "$@" activation/udev_sync=0 activation/udev_rules=0 devices/obtain_device_list_from_udev=0
fi
LVM_SYSTEM_DIR="$host" lvmconfig --type current --mergedconfig --config "$*" > "$target/lvm.conf.new"
mv "$target/lvm.conf.new" "$target/lvm.conf"
mkdir -p "$target/profile"
for profile in "$host"/profile/*.profile; do
  if [ -f "$profile" ]; then cp -f "$profile" "$target/profile/"; fi
done
for file in "$resources"/*.res; do
  if [ -f "$file" ] && ! grep -aq '[[:graph:]]' "$file"; then rm -f "$file"; fi
done
if [ -r "$version" ]; then cat "$version" > "$status" || true; fi
`;

/**
 * Stands in front of the satellite's mkfs.xfs and mkfs.ext4, so that the oldest kernel can mount what LINSTOR formats.
 * LINSTOR has no setting for that: linstor-csi overrides the arguments on each volume, even with none. A feature that
 * the StorageClass's fsOpts name is left to them, and one that this mkfs does not know is not named.
 */
export const MKFS = `#!/bin/sh
name="\${0##*/}" PATH=/usr/sbin:/usr/bin:/sbin:/bin
leaves_open() { case "$given" in *"$1"*) return 1 ;; esac; }
given=" $*"
if [ "$name" = mkfs.ext4 ]; then
  if leaves_open ${NEWER_EXT4_FEATURE} && grep -qs ${NEWER_EXT4_FEATURE} "\${MKE2FS_CONFIG:-/etc/mke2fs.conf}"; then
    set -- -O ^${NEWER_EXT4_FEATURE} "$@"
  fi
elif leaves_open " -c" && leaves_open metadir=1; then
  usage=$("$name" 2>&1)
  for option in ${NEWER_XFS_FEATURES.map((option) => `"${option.join(" ")}"`).join(" ")}; do
    case "$usage" in *"\${option#* }="*) leaves_open "\${option#* }" && set -- $option=0 "$@" ;; esac
  done
fi
exec "$name" "$@"
`;

/**
 * The controller's liveness probe under TLS; takes the health URL and the keystore directories. Java reads a keystore
 * once, so a renewed certificate needs a restart. A PEM file that cannot be read is no reason for one: the controller
 * works now, and would not start again.
 */
export const CONTROLLER_PROBE = `curl --fail --silent --show-error --noproxy '*' --output /dev/null "$1"
shift
for directory; do
  mounted=$(openssl x509 -noout -sha256 -fingerprint -in "$directory-pem/tls.crt") || continue
  loaded=$(keytool -list -alias linstor -storepass ${KEYSTORE_PASSWORD} -keystore "$directory/keystore.jks") || continue
  case "$loaded" in
    *"\${mounted#*=}"*) ;;
    *) echo "The certificate in $directory-pem was renewed; the controller restarts to load it."; exit 1 ;;
  esac
done
`;
