/** What is read on a node. It is a shell script because LINSTOR's image has no Node.js. It writes nothing. */

export type HostQuery = {
  /** Where the host's root directory shows. Without it only the kernel can be seen. */
  root?: string | undefined;
  paths: readonly string[];
  devices: readonly string[];
  /** Whether to list LVM's volume groups. */
  groups: boolean;
};

export type HostDevice =
  | { found: "nothing" | "other" | "unreadable" }
  /** `number` is `major:minor`. `signs` is empty only for a blank one. */
  | { found: "device"; number: string; signs: string[] };

/** What is undefined or missing from a map was not seen. */
export type HostFacts = {
  release: string;
  drbd?: { version: string; helper: string | undefined } | undefined;
  secureBoot: boolean | undefined;
  /** Whether the kernel takes only signed modules. */
  signedOnly: boolean | undefined;
  modulesDisabled: boolean;
  headers: boolean | undefined;
  lvmProgram: boolean | undefined;
  modules: Map<string, "loaded" | "available" | "absent">;
  paths: Map<string, boolean>;
  devices: Map<string, HostDevice>;
  /** The volume group of each physical volume, by device number. */
  groups: Map<string, string> | undefined;
};

const MODULES = ["dm_mod", "dm_thin_pool", "zfs"];

// Names from manifests are passed as arguments, and results come back by position. So no name is executed or printed.
const SCRIPT = String.raw`
root=$1; shift
PATH=$PATH:/usr/sbin:/sbin
say() { printf '%s %s\n' "$1" "$2"; }
show() { value=$(cat "$root$2" 2>/dev/null) && say "$1" "$value"; }
holds() { key=$1; shift; if "$@"; then say "$key" yes; else say "$key" no; fi; }
there() { for path; do [ -e "$root$path" ] || [ -L "$root$path" ] && return; done; return 1; }
# An absolute link points into the host, not into this container.
follow() { case $(readlink "$root$1") in /*) printf %s "$root"; readlink "$root$1" ;; *) printf %s "$root$1" ;; esac; }
number() { printf %d:%d $(stat -L -c '0x%t 0x%T' "$1"); }

release=$(cat "$root/proc/sys/kernel/osrelease") || exit
say release "$release"
there /sys/module/drbd && { show drbd /sys/module/drbd/version || say drbd unknown; }
show helper /sys/module/drbd/parameters/usermode_helper
show sig_enforce /sys/module/module/parameters/sig_enforce
show lockdown /sys/kernel/security/lockdown
show modules_disabled /proc/sys/kernel/modules_disabled
variable=$root/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
# Four bytes of attributes come first. The file cannot seek.
value=$(od -An -tu1 "$variable" 2>/dev/null) && say secure_boot "$(echo $value | cut -d' ' -f5)"
holds efi there /sys/firmware/efi

lists=$(follow "/lib/modules/$release")
for module in ${MODULES.join(" ")}; do
  file=/$(echo $module | tr _ .)'\.ko'
  if there /sys/module/$module || grep -qs "$file" "$lists/modules.builtin"; then say $module loaded
  elif grep -qs "^[^:]*$file" "$lists/modules.dep"; then say $module available
  elif [ -n "$root" ] && [ -r "$lists/modules.dep" ]; then say $module absent; fi
done
if [ -n "$root" ]; then
  holds headers [ -f "$(follow "/lib/modules/$release/build")/Makefile" ]
  holds lvm there /sbin/lvm /usr/sbin/lvm /usr/bin/lvm /usr/local/sbin/lvm
fi

device() {
  [ -e "$1" ] || { echo nothing; return; }
  [ -b "$1" ] || { echo other; return; }
  types=$(wipefs --no-act --noheadings --output TYPE "$1" 2>/dev/null) || { echo unreadable; return; }
  sys=$root/sys/dev/block/$(number "$1")
  [ -d "$sys" ] || { echo unreadable; return; }
  for entry in "$sys"/*/partition; do [ -e "$entry" ] && types="$types partitions"; done
  for entry in "$sys"/holders/*; do [ -e "$entry" ] && types="$types holders"; done
  echo device $(number "$1") $types
}
index=0
for question; do
  subject=$(printf %s "$question" | cut -c3-)
  case $question in
    p:*) holds $index there "$subject" ;;
    d:*) say $index "$(device "$(follow "$subject")")" ;;
    # Reading a suspended DRBD device would hang.
    g:) rows=$(lvm pvs --readonly --noheadings --separator : --options pv_major,pv_minor,vg_name \
          --config 'devices { filter=["r|^/dev/drbd|"] hints="none" }' 2>/dev/null) && say groups "$(echo $rows)" ;;
  esac
  index=$((index + 1))
done
say end yes
`;

export function hostCommand({ root, paths, devices, groups }: HostQuery): string[] {
  const asked = [...devices.map((path) => `d:${path}`), ...(root ? paths.map((path) => `p:${path}`) : [])];
  return ["sh", "-c", SCRIPT, "zea-doctor", root ?? "", ...asked, ...(groups ? ["g:"] : [])];
}

/** Throws unless the script ran to its end. */
export function readHostFacts(text: string, { root, paths, devices }: HostQuery): HostFacts {
  const said = new Map([...text.matchAll(/^(\w+) (.*)$/gm)].map(([, key = "", value = ""]) => [key, value]));
  if (!said.has("end")) throw new Error(`the probe did not finish: ${text.trim().slice(-200) || "it printed nothing"}`);
  const answer = (key: string): boolean | undefined => (said.has(key) ? said.get(key) === "yes" : undefined);
  const version = said.get("drbd");
  const lockdown = /\[(\w+)\]/.exec(said.get("lockdown") ?? "")?.[1];
  // A container's own /sys hides both the firmware and the lockdown, so there their absence says nothing.
  const withoutEfi = root && !answer("efi") ? false : undefined;
  const enforced = said.get("sig_enforce") === "Y" || (lockdown ?? "none") !== "none";
  const rows = [...(said.get("groups") ?? "").matchAll(/(\d+:\d+):(\S*)/g)];
  return {
    release: said.get("release") ?? "",
    drbd: version ? { version, helper: said.get("helper") } : undefined,
    secureBoot: said.has("secure_boot") ? said.get("secure_boot") === "1" : withoutEfi,
    signedOnly: enforced || (lockdown ? false : undefined),
    modulesDisabled: said.get("modules_disabled") === "1",
    headers: answer("headers"),
    lvmProgram: answer("lvm"),
    modules: new Map(MODULES.filter((name) => said.has(name)).map((name) => [name, said.get(name) as "loaded"])),
    devices: new Map(devices.map((path, index) => [path, deviceOf(said.get(String(index)))])),
    paths: new Map(root ? paths.map((path, index) => [path, answer(String(devices.length + index)) === true]) : []),
    groups: said.has("groups") ? new Map(rows.map(([, number = "", group = ""]) => [number, group])) : undefined,
  };
}

function deviceOf(line = ""): HostDevice {
  const [found, number = "", ...signs] = line.split(" ");
  if (found === "device") return { found, number, signs: [...new Set(signs)] };
  return { found: found === "nothing" || found === "other" ? found : "unreadable" };
}
