// From a pod's container to the configuration that crun takes.
import { join } from "node:path";
import { expand } from "./pod-inputs.ts";

const USUAL =
  "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT AUDIT_WRITE SETFCAP";
const PRIVILEGED = `${USUAL} MKNOD DAC_READ_SEARCH LINUX_IMMUTABLE NET_ADMIN IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_PTRACE SYS_ADMIN SYS_NICE SYS_RESOURCE SYSLOG`;
const PROPAGATION = { Bidirectional: "rshared", HostToContainer: "rslave" };

function capabilitiesOf({ privileged, capabilities: { add = [], drop = [] } = {} }) {
  const kept = drop.includes("ALL") ? [] : USUAL.split(" ").filter((name) => !drop.includes(name));
  return (privileged ? PRIVILEGED.split(" ") : [...kept, ...add]).map((name) => `CAP_${name}`);
}

export function ociConfig({ pod, container, image, variables, sandbox, bundle }) {
  const { spec, metadata } = pod;
  const security = { ...spec.securityContext, ...container.securityContext };
  const [imageUser, imageGroup] = (image.User ?? "0:0").split(":").map(Number);
  const uid = security.runAsUser ?? imageUser;
  if (security.runAsNonRoot && uid === 0) throw new Error("container has runAsNonRoot and image will run as root");
  const bounding = capabilitiesOf(security);
  const held = uid === 0 ? bounding : [];
  const expanded = (words?: string[]) => words?.map((word) => expand(word, variables));
  const hostname = spec.hostNetwork ? spec.nodeName : metadata.name;

  const bind = (destination: string, source: string, ...options: string[]) => ({
    destination,
    source,
    type: "bind",
    options: ["rbind", ...options],
  });
  const special = (destination: string, type: string, ...options: string[]) => ({
    destination,
    type,
    source: type,
    options,
  });
  const { volumeMounts = [], volumeDevices = [] } = container;
  const given = [
    ...volumeMounts.map(({ name, mountPath, subPath = "", readOnly, mountPropagation }) =>
      bind(
        mountPath,
        join(sandbox.volumePath(name), subPath),
        PROPAGATION[mountPropagation] ?? "rprivate",
        readOnly ? "ro" : "rw",
      ),
    ),
    ...volumeDevices.map(({ name, devicePath }) => bind(devicePath, sandbox.volumePath(name))),
    ...["hosts", "resolv.conf"].map((file) => bind(`/etc/${file}`, join(sandbox.folder, file))),
    bind(container.terminationMessagePath, join(bundle, "termination-log")),
  ];
  const usual = [
    special("/proc", "proc"),
    special("/sys", "sysfs", security.privileged ? "rw" : "ro"),
    special("/dev", "tmpfs", "mode=755"),
  ].filter((mount) => !given.some(({ destination }) => destination === mount.destination));
  const depth = ({ destination }) => destination.split("/").filter(Boolean).length;

  return {
    ociVersion: "1.0.2",
    root: { path: "root", readonly: security.readOnlyRootFilesystem === true },
    hostname,
    process: {
      args: [
        ...(expanded(container.command) ?? image.Entrypoint ?? []),
        ...(expanded(container.args) ?? (container.command ? [] : (image.Cmd ?? []))),
      ],
      env: [...image.Env, `HOSTNAME=${hostname}`, "HOME=/root", ...[...variables].map((pair) => pair.join("="))],
      cwd: container.workingDir ?? "/",
      user: {
        uid,
        gid: security.runAsGroup ?? imageGroup,
        additionalGids: security.fsGroup === undefined ? [] : [security.fsGroup],
      },
      capabilities: { bounding, effective: held, permitted: held },
      noNewPrivileges: security.allowPrivilegeEscalation === false,
    },
    mounts: [...usual, ...given].toSorted((a, b) => depth(a) - depth(b)),
    linux: {
      rootfsPropagation: volumeMounts.some((mount) => mount.mountPropagation === "Bidirectional")
        ? "rshared"
        : "rslave",
      namespaces: [
        { type: "mount" },
        { type: "uts" },
        ...(spec.hostPID ? [] : [{ type: "pid" }]),
        ...(spec.hostIPC ? [] : [{ type: "ipc" }]),
        ...(spec.hostNetwork ? [] : [{ type: "network", path: `/run/netns/${sandbox.network}` }]),
      ],
    },
  };
}
