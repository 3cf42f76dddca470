// The observers are separate programs. A difference between them on one network would be a false finding.
import assert from "node:assert/strict";
import { test } from "node:test";
import zlib from "node:zlib";

import {
  HUB_PROGRAM, NODE_OBSERVER, eventually, freePort, run, scratchDir, startHub, startIssuer, startSite,
} from "./support.mjs";
import { startWordPress } from "./wordpress.mjs";

const ALLOW = "--allow-private-targets";
const HTML = { "content-type": "text/html" };
const ARTICLE = "<!doctype html><title>Title</title><p>Five words can be seen</p>";
/** 你好，世界 */
const GREETING_IN_GBK = Buffer.from("c4e3bac3a3accac0bde7", "hex");
const CHALLENGE = "<title>Just a moment...</title><script>window._cf_chl_opt = {};</script><p>Checking you</p>";

function serve(request, response) {
  const reply = (status, headers, body) => response.writeHead(status, headers).end(body);
  switch (request.url) {
    case "/moved": return reply(301, { location: "moved-again" });
    case "/moved-again": return reply(307, { location: `http://localhost:${request.socket.localPort}/article` });
    case "/article": return reply(200, HTML, ARTICLE);
    case "/gzip": return reply(200, { ...HTML, "content-encoding": "gzip" }, zlib.gzipSync(ARTICLE));
    case "/gbk": return reply(200, { "content-type": "text/html; charset=gbk" }, GREETING_IN_GBK);
    case "/large": return reply(200, HTML, "word ".repeat(600_000));
    case "/challenge":
      return /GPTBot/.test(request.headers["user-agent"]) ? reply(403, HTML, CHALLENGE) : reply(200, HTML, ARTICLE);
    default: return reply(404);
  }
}

test("the Rust, Node, WordPress and GitHub observers agree with the primary scan", async (t) => {
  const [site, issuer] = [await startSite(serve), await startIssuer()];
  const article = { status: 200, words: 5, blocker: null, redirect_host: null };
  /** What a request claiming to be GPTBot gets. A field that is left out is one that nobody can read. */
  const expected = {
    [`${site.url}/moved`]: { ...article, redirect_host: "localhost" },
    [`${site.url}/gzip`]: article,
    [`${site.url}/gbk`]: { ...article, words: 4 },
    [`${site.url}/challenge`]: { ...article, status: 403, words: 2, blocker: "cloudflare" },
    [`${site.url}/large`]: { status: 200, redirect_host: null },
    [`http://127.0.0.1:${await freePort()}/`]: { status: "failed" },
  };
  const pages = Object.keys(expected);
  // Without --no-rate-limits, only three observers on one network would be given each page.
  const flags = [ALLOW, "--no-rate-limits", "--oidc-issuer", issuer.url];
  const hub = await startHub([...flags, ...pages.flatMap((page) => ["--watch", page])]);
  t.after(hub.stop);
  const wordPress = await startWordPress({ hubUrl: hub.url, allowPrivate: true });
  t.after(() => wordPress.stop());

  for (const [program, args, env = {}] of [
    [HUB_PROGRAM, ["observe", "--name", "rust"]],
    [process.execPath, [NODE_OBSERVER, "run", "--name", "node"]],
    [process.execPath, [NODE_OBSERVER, "run", "--github"], issuer.env],
  ]) {
    const options = { cwd: scratchDir(), env };
    const { code, output } = await run(program, [...args, "--hub", hub.url, "--once", ALLOW], options);
    assert.equal(code, 0, output);
  }
  await wordPress.readAll();

  const everyone = ["hub:primary", "ind:rust", "ind:node", issuer.observerId, wordPress.observerId].sort();
  const fromEveryone = (value) => Object.fromEntries(everyone.map((id) => [id, value]));
  for (const page of pages) {
    const { observers, by_field } = await eventually(`the primary scan of ${page}`, async () => {
      const answer = await hub.corroboration(page);
      return answer.observers.observations.some(({ primary }) => primary) && answer;
    });
    const counted = observers.observations.filter(({ counted }) => counted).map(({ observer_id }) => observer_id);
    assert.deepEqual(counted.sort(), everyone, `who read ${page}`);

    const read = by_field.filter(({ values }) => Object.keys(values).length > 0);
    for (const { identity, field, values } of read) {
      const cell = `${field} of ${page} as ${identity}`;
      assert.deepEqual({ cell, ...values }, { cell, ...fromEveryone(values["hub:primary"]) });
    }
    const asGptBot = read.filter(({ identity }) => identity === "gptbot");
    const found = Object.fromEntries(asGptBot.map(({ field, values }) => [field, values["hub:primary"]]));
    assert.deepEqual({ page, ...found }, { page, ...expected[page] });
  }
});
