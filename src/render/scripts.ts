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

/**
 * Serves LINSTOR's `/metrics` and nothing else; takes its own port and LINSTOR's plain one, which is on loopback.
 * Prometheus so needs no client certificate, which would let it delete volumes. The image has Python for `linstor`.
 */
export const METRICS_PROXY = `import http.client, http.server, os, shutil, signal, socket, sys
class Metrics(http.server.BaseHTTPRequestHandler):
    timeout = 5
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path != "/metrics":
            return self.send_error(404)
        linstor = http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]), timeout=60)
        try:
            linstor.request("GET", "/metrics?" + query)
            answer = linstor.getresponse()
        except (OSError, http.client.HTTPException):
            return self.send_error(502)
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.getheader("Content-Type", "text/plain"))
        self.end_headers()
        shutil.copyfileobj(answer, self.wfile)
        linstor.close()
    def log_message(self, *_):
        pass
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
server = http.server.HTTPServer(("", int(sys.argv[1])), Metrics, False)
try:
    server.socket = socket.socket(socket.AF_INET6)
    server.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
except OSError:
    pass
server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
server.socket.bind(server.server_address)
server.server_activate()
server.serve_forever()
`;
