// Process 1 of a node: its guest, its kubelet, and the pods that run beside the guest. All of them die with it.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { output } from "../../../src/runtime/subprocess.ts";
import { startDaemon } from "../../../src/sandbox/daemon.ts";
import { until } from "../../../src/sandbox/until.ts";
import { SPARE_THE_EMULATOR } from "../../support/guest/kernel.ts";
import { systemPath } from "../../support/needs.mjs";
import { AGENT_PORT, addressesOf } from "../addresses.ts";
import { runKubelet } from "../kubelet/kubelet.ts";
import { machineAt } from "./machine.ts";
import { startRealKubelet } from "./real-kubelet.ts";

const plan = JSON.parse(readFileSync(process.argv[2], "utf8"));
const { name, folder } = plan;
const addresses = addressesOf(name);
const env = { PATH: systemPath };
// crun refuses a machine with both versions of cgroups, even though it is to use neither.
for (const path of ["/run", "/var/lib", "/sys/fs/cgroup"]) await output("mount", ["-t", "tmpfs", "node", path]);

const boot = `node=${name} address=${addresses.guest} router=${addresses.router} port=${AGENT_PORT}`;
const qemu = await startDaemon({
  name: "guest",
  file: "qemu-system-x86_64",
  args: [
    ..."-accel tcg -cpu qemu64 -smp 1 -m 2G -nodefaults -display none -serial stdio -no-reboot".split(" "),
    ...["-nic", "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci"],
    ...plan.disks.flatMap((file) => ["-drive", `file=${file},format=raw,if=virtio,cache=unsafe,discard=unmap`]),
    ...["-drive", `file=${plan.baseDisk},format=raw,if=virtio,readonly=on`],
    ...["-virtfs", `local,path=${plan.images},mount_tag=images,security_model=none,multidevs=remap,readonly=on`],
    ...["-kernel", join(plan.kernel, "vmlinuz"), "-initrd", plan.initramfs],
    ...["-append", `console=ttyS0 quiet panic=-1 no_timer_check ${SPARE_THE_EMULATOR} ${boot}`],
  ],
  folder,
  env,
});
const guest = { ...machineAt(addresses.guest), images: "/images", base: "/base" };
await until(() => guest.fs(["existsSync", "/"]), { what: "the guest", signal: qemu.crashed, timeoutMs: 300_000 });

if (plan.realKubelets.includes(name)) await startRealKubelet(plan, guest);
else {
  const args = [join(plan.sources, "node/agent.mjs"), "127.0.0.1", String(AGENT_PORT)];
  await startDaemon({ name: "annex", file: process.execPath, args, folder, env });
  const annex = { ...machineAt("127.0.0.1"), images: plan.images, base: plan.base };
  await until(() => annex.fs(["existsSync", "/"]));
  await runKubelet(plan, { guest, annex });
}
await once(qemu.crashed, "abort");
throw qemu.crashed.reason;
