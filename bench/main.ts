import { writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg } from "node:os";
import { Argument, Command } from "commander";
import { findKubernetes } from "../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../src/sandbox/binaries/releases.ts";
import { backupSuite } from "./backups.ts";
import { capacitySuite } from "./capacity.ts";
import { consoleSuite } from "./console.ts";
import { drainSuite } from "./drain.ts";
import { failoverSuite } from "./failover.ts";
import { failoverAgentSuite } from "./failover-agent.ts";
import { lossySuite } from "./failover-lossy.ts";
import { realFailoverSuite } from "./failover-real.ts";
import { localAtScale, localSuite } from "./local.ts";
import { moveSuite } from "./move.ts";
import { operatorAtScale, operatorSuite } from "./operator.ts";
import { repairSuite } from "./repair.ts";
import { isMet, type Row, type Suite, tableOf } from "./suite.ts";
import { volumesSuite } from "./volumes.ts";

const suites: Suite[] = [
  operatorSuite,
  operatorAtScale,
  drainSuite,
  repairSuite,
  volumesSuite,
  capacitySuite,
  failoverSuite,
  failoverAgentSuite,
  realFailoverSuite,
  lossySuite,
  localSuite,
  localAtScale,
  backupSuite,
  consoleSuite,
  moveSuite,
];

export async function main(dist: string): Promise<void> {
  const command = new Command("npm run bench --")
    .description("Measures Zea against its targets. Exits 1 if one is missed.")
    .addArgument(new Argument("[suite...]", "the suites to run (default: all)").choices(suites.map(({ name }) => name)))
    .option("--json <file>", "also write the rows to this file")
    .option(
      "--small",
      "shrink the operator, drain, volumes, backups, fail-over and console suites, to check a set-up; no target is judged",
    )
    .parse();
  if (process.platform !== "linux") command.error("The benchmarks read CPU time and memory from Linux's /proc.");
  const { json, small = false } = command.opts();
  const chosen = suites.filter(({ name }) => command.args.length === 0 || command.args.includes(name));

  const progress = (message: string): void => console.error(`  ${message}`);
  const binaries = await findKubernetes({ env: process.env, origins: officialOrigins, report: progress });
  const load = loadavg()[0]?.toFixed(1);
  console.log(`${availableParallelism()} cores (${cpus()[0]?.model}), load ${load}, Node.js ${process.versions.node}`);

  const results: Record<string, Row[]> = {};
  for (const suite of chosen) {
    console.log(`\n${suite.name}: ${suite.method}`);
    const rows: Row[] = [];
    try {
      for await (const row of suite.run({ binaries, dist, small, progress })) rows.push(row);
    } catch (error) {
      console.error(`${suite.name} did not finish:`, error);
      process.exitCode = 1;
    }
    console.log(tableOf(suite.peer, rows));
    results[suite.name] = rows;
  }

  const rows = Object.values(results).flat();
  const verdict = `${rows.filter(isMet).length} of ${rows.length} measured targets met`;
  console.log(`\n${small ? "A small run: the targets and the earlier figures do not apply to it" : verdict}`);
  if (!small && !rows.every(isMet)) process.exitCode = 1;
  if (json) writeFileSync(json, `${JSON.stringify(results, null, 2)}\n`);
}
