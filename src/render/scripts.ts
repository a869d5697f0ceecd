/** Shell scripts that run in the LINSTOR image. Their text is fixed; paths come as arguments. */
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
