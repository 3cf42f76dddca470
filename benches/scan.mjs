// What the hub's own scans cost: 200 sites, each with a real page and a token that changes on every request.
//   node benches/scan.mjs PROGRAM --pages DIR [--against OTHER_PROGRAM] [--runs 1] [--token-first]
// The token ends the page. With --token-first it starts it, so that no two copies share the start of their hashing.
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { parseArgs } from "node:util";
import { Hub, eventually, medians, savedPages, scratchDir } from "./client.mjs";

const text = { type: "string" };
const { values: flags, positionals: [program] } = parseArgs({ allowPositionals: true,
  options: { pages: text, against: text, runs: { ...text, default: "1" }, "token-first": { type: "boolean" } } });
const SITES = 200;
// Every release gets the same identities, whatever its own are.
const identities = Array.from({ length: 15 }, (_, index) => (index ? `bot-${index}` : "browser"));
const profiles = path.join(scratchDir(), "profiles.json");
fs.writeFileSync(profiles, JSON.stringify(identities.map((id) => ({ id, headers: { "user-agent": id } }))));

async function serve(page) {
  const server = http.createServer((request, response) => {
    if (request.url === "/robots.txt") return response.writeHead(404).end();
    const token = Buffer.from(`<!-- ${crypto.randomUUID()} -->`);
    const body = Buffer.concat(flags["token-first"] ? [token, page] : [page, token]);
    return response.writeHead(200, { "content-type": "text/html; charset=utf-8" }).end(body);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}/`;
}
const pages = savedPages(flags.pages);
const urls = await Promise.all(Array.from({ length: SITES }, (_, index) => serve(pages[index % pages.length])));

async function measure(build) {
  const hub = await Hub.start(build, ["--allow-private-targets", "--profiles", profiles, ...urls.flatMap((url) => ["--watch", url])]);
  const scans = async () => Number(/^hub_readings_total (\d+)/m.exec((await hub.get("/metrics")).bytes)[1]);
  await eventually("every site is scanned", async () => (await scans()) >= SITES, 120);
  const figures = { cpu_ms_a_scan: hub.cpuMs() / SITES, peak_mb: Math.round(hub.peakMb()) };
  await hub.stop();
  return figures;
}

const runs = new Map([program, flags.against].filter(Boolean).map((build) => [build, []]));
for (let run = 0; run < Number(flags.runs); run++) {
  for (const [build, figures] of runs) figures.push(await measure(build));
}
console.table(Object.fromEntries([...runs].map(([build, figures]) => [build, medians(figures)])));
