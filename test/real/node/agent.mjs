// agent.mjs ADDRESS PORT: does on its machine what the bed asks, one request to a connection.
import { spawn } from "node:child_process";
import fs from "node:fs";
import { connect, createServer } from "node:net";

function carryOut(socket, { command, input, calls, relay }) {
  const say = (message) => socket.write(`${JSON.stringify(message)}\n`);
  const end = (message) => socket.end(`${JSON.stringify(message)}\n`);
  if (relay) {
    const far = connect(relay).on("error", () => socket.destroy());
    socket.on("close", () => far.destroy());
    socket.pipe(far).pipe(socket);
  } else if (calls) {
    try {
      end({ results: calls.map(([name, ...args]) => fs[name](...args)) });
    } catch (error) {
      end({ error: error.message });
    }
  } else {
    const child = spawn(command[0], command.slice(1)).on("error", (error) => end({ error: error.message }));
    child.stdin.on("error", () => {}).end(input);
    for (const stream of ["stdout", "stderr"])
      child[stream].setEncoding("utf8").on("data", (text) => say({ [stream]: text }));
    child.on("close", (code) => end({ code: code ?? 137 }));
  }
}

createServer({ noDelay: true }, (socket) => {
  let head = Buffer.alloc(0);
  socket.on("error", () => {});
  socket.on("data", function read(chunk) {
    head = Buffer.concat([head, chunk]);
    const end = head.indexOf("\n");
    if (end < 0) return;
    socket
      .off("data", read)
      .pause()
      .unshift(head.subarray(end + 1));
    carryOut(socket, JSON.parse(head.subarray(0, end)));
  });
}).listen(Number(process.argv[3]), process.argv[2]);
