// Runs in the guest: carries out the host's commands on port 1, and relays port 2 to /run/relayed.sock.
import { execFile, spawn } from "node:child_process";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";

createServer((socket) => {
  socket.on("error", () => {});
  createInterface({ input: socket }).once("line", (line) => {
    const { command, background } = JSON.parse(line);
    const [file, ...args] = command;
    const answer = (result) => socket.end(JSON.stringify(result));
    if (!background) execFile(file, args, (error, stdout) => answer({ error: error?.message, stdout }));
    else answer({ stdout: String(spawn(file, args, { stdio: ["ignore", "inherit", "inherit"] }).pid) });
  });
}).listen(1, () => console.log("The guest is ready"));

createServer({ noDelay: true }, (near) => {
  const far = connect("/run/relayed.sock");
  near.on("error", () => far.destroy()).pipe(far);
  far.on("error", () => near.destroy()).pipe(near);
}).listen(2);
