import { mkdir, mkdtemp, rm, truncate, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { type Daemon, startDaemon } from "../../src/sandbox/daemon.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { reapOnDeath } from "../../src/sandbox/reaper.ts";
import { findKernel, packInitramfs, SPARE_THE_EMULATOR } from "./guest/kernel.ts";
import { systemPath } from "./needs.mjs";
import { until } from "./until.ts";

/** Where the guest finds `hostPort`. It can reach nothing else. */
export const HOST_IN_GUEST = "10.0.2.100";
/** The socket in the guest that `relayPort` leads to. */
export const RELAYED_SOCKET = "/run/relayed.sock";

const lvmConf = `
devices { obtain_device_list_from_udev = 0 global_filter = ["a|^/dev/vd|", "r|.*|"] }
activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }
`;

type Options = {
  /** Sizes in bytes of /dev/vda, /dev/vdb and so on. */
  disks: number[];
  /** A port on the host's loopback. */
  hostPort: number;
};

/** An emulated machine with Debian's kernel, and so with real device-mapper. It is off until `boot`. */
export async function createGuest({ disks, hostPort }: Options) {
  const folder = await mkdtemp(join(tmpdir(), "zea-guest-"));
  const release = reapOnDeath({ folder });
  const share = join(folder, "share");
  await mkdir(share);
  const kernel = await findKernel();
  const beside = (name: string) => fileURLToPath(new URL(`guest/${name}`, import.meta.url));
  await writeFile(join(folder, "lvm.conf"), lvmConf);
  await packInitramfs(folder, kernel, {
    init: beside("init.sh"),
    "agent.mjs": beside("agent.mjs"),
    "etc/mke2fs.conf": "/etc/mke2fs.conf",
    "etc/lvm/lvm.conf": join(folder, "lvm.conf"),
  });
  for (const [index, size] of disks.entries()) {
    await writeFile(join(folder, `disk${index}`), "");
    await truncate(join(folder, `disk${index}`), size);
  }

  const [agentPort, relayPort] = [await freePort(), await freePort()];
  const network = [
    "user,model=virtio-net-pci,restrict=on",
    `hostfwd=tcp:127.0.0.1:${agentPort}-:1`,
    `hostfwd=tcp:127.0.0.1:${relayPort}-:2`,
    `guestfwd=tcp:${HOST_IN_GUEST}:${hostPort}-cmd:busybox nc 127.0.0.1 ${hostPort}`,
  ];
  const args = [
    ..."-accel tcg -cpu qemu64 -smp 1 -m 1G -nodefaults -display none -serial stdio -no-reboot".split(" "),
    ...["-nic", network.join(",")],
    ...disks.flatMap((_, index) => ["-drive", `file=disk${index},format=raw,if=virtio,cache=unsafe`]),
    ...Object.entries({ usr: "/usr", node: dirname(process.execPath), share }).flatMap(([tag, path]) => [
      "-virtfs",
      `local,path=${path},mount_tag=${tag},security_model=none,multidevs=remap,readonly=on`,
    ]),
    ...["-kernel", join(kernel, "vmlinuz"), "-initrd", "initramfs"],
    // Without no_timer_check, the kernel panics at boot when the host is busy.
    ...["-append", `console=ttyS0 quiet panic=-1 no_timer_check ${SPARE_THE_EMULATOR}`],
  ];
  let qemu: Daemon;

  async function ask(request: object): Promise<string> {
    const socket = connect(agentPort, "127.0.0.1");
    socket.write(`${JSON.stringify(request)}\n`);
    const { error, stdout } = await json(socket);
    if (error) throw new Error(error);
    return stdout;
  }

  return {
    /** The guest has this folder as /share. Fill it before `boot`. */
    share,
    relayPort,
    async boot() {
      await rm(join(folder, "guest.log"), { force: true });
      qemu = await startDaemon({ name: "guest", file: "qemu-system-x86_64", args, folder, env: { PATH: systemPath } });
      // On a share of a core, the guest spends most of it on the driver's timed looks at LVM. Linux shares by session.
      await writeFile(`/proc/${qemu.pid}/autogroup`, "-15").catch(() =>
        console.error("The guest runs at normal priority, and so more slowly."),
      );
      await until(() => qemu.log().includes("The guest is ready"), { signal: qemu.crashed, timeoutMs: 600_000 });
    },
    /** Like pulling the plug: only what has reached the disks is kept. */
    powerOff: () => qemu.stop(),
    /** Gives the standard output, or rejects with the command's message. */
    run: (...command: string[]) => ask({ command }),
    /** Starts a program that writes to the console. */
    start: (...command: string[]) => ask({ command, background: true }),
    console: () => qemu.log(),
    async stop() {
      await qemu?.stop();
      await rm(folder, { recursive: true, force: true });
      release();
    },
  };
}
