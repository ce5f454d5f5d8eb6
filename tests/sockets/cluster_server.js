// cluster_server.js PORT WORKERS: serves the current folder. The primary accepts, and passes the sockets on.
const cluster = require("cluster");
const fs = require("fs");
const http = require("http");
const path = require("path");

const [port, workers] = process.argv.slice(2).map(Number);

function answer(request, reply) {
  fs.createReadStream(path.basename(request.url)).pipe(reply);
}

if (cluster.isPrimary) {
  let listening = 0;
  cluster.schedulingPolicy = cluster.SCHED_RR;
  cluster.on("listening", () => {
    if (++listening === workers) console.log("all listening");
  });
  cluster.on("exit", () => process.exit(1));
  for (let i = 0; i < workers; ++i) cluster.fork();
} else {
  const server = http.createServer(answer);
  server.keepAliveTimeout = 0;  // On a busy machine a connection can be idle for long.
  server.listen(port, "127.0.0.1");
}
