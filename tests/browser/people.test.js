// People other than the first user, who sign in through a real OpenID provider.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";

import Provider from "oidc-provider";

import { Server, inspect, launchBrowser, visit } from "./stack.js";

const CLIENT_SECRET = "a secret: with signs + to escape";
const providerServer = createServer();
let browser, server, issuer;
/** While set, the provider publishes this key in place of the one that it signs with. */
let wrongKey;

before(async () => {
  await once(providerServer.listen(0, "127.0.0.1"), "listening");
  // To a browser this is another site than 127.0.0.1, so cookies are held to their cross-site rules.
  issuer = `http://localhost:${providerServer.address().port}`;
  process.env.CITYPRO_OPENID_SECRET = CLIENT_SECRET;
  const city = fileURLToPath(new URL("city/city.toml", import.meta.url));
  server = new Server("up", city, "--openid-issuer", issuer, "--openid-client", "citypro");
  await server.start();
  providerServer.on("request", provider());
  browser = await launchBrowser();
});

after(() => {
  providerServer.close().closeAllConnections();
  return Promise.all([browser?.close(), server?.remove()]);
});

/** The provider, with a sign-in page that believes whatever name it is given. */
function provider() {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const client = { client_id: "citypro", client_secret: CLIENT_SECRET };
  const openid = new Provider(issuer, {
    clients: [{ ...client, redirect_uris: [`${server.url}/api/v1/openid/callback`] }],
    jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: "only" }] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups: [`team-${accountId}`] }) }),
    claims: { openid: ["sub"], groups: ["groups"] },
    conformIdTokenClaims: false,
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
  const protocol = openid.callback();
  return async (request, response) => {
    if (wrongKey && request.url === "/jwks") return response.end(JSON.stringify({ keys: [wrongKey] }));
    if (!request.url.startsWith("/interaction/")) return protocol(request, response);
    if (request.method === "GET") {
      const form = '<form method="post"><input name="account" aria-label="Account"></form>';
      return response.setHeader("content-type", "text/html").end(`<link rel="icon" href="data:,">${form}`);
    }
    const accountId = new URLSearchParams(await text(request)).get("account");
    const grant = new openid.Grant({ accountId, clientId: client.client_id });
    grant.addOIDCScope("openid groups");
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return openid.interactionFinished(request, response, result);
  };
}

/** @param {import("node:test").TestContext} context */
async function atProvider(context) {
  const { page, faults } = await visit(browser, server.url);
  context.after(() => page.close());
  await page.getByRole("link", { name: "Use your organisation's account" }).click();
  await page.getByLabel("Account").waitFor();
  const signInAs = async (account) => {
    await page.getByLabel("Account").fill(account);
    await page.keyboard.press("Enter");
  };
  return { page, signInAs, faults: () => faults.filter((fault) => !fault.startsWith(`a request to ${issuer}/`)) };
}

test("an operator signs in through the provider, sees only what is granted, and is out once disabled", async (context) => {
  await server.call("PUT", "users/operator", { roles: ["operator"], openid: `${issuer}#1001` });
  const { page, signInAs, faults } = await atProvider(context);
  await signInAs("1001");
  await page.getByText("No open alerts").waitFor();
  await server.call("PUT", "feeds/reports/grants/operator");
  await page.reload();
  await page.getByRole("button", { name: "Open 2" }).waitFor();
  await page.getByLabel("Purpose").waitFor();
  await inspect(page, "purpose");
  assert.deepEqual(faults(), []);
  assert.equal(await page.evaluate("document.cookie"), "");
  const [signIn] = (await server.call("GET", "audit?actor=operator&action=sign in")).items;
  assert.equal(signIn.subject, `with OpenID, as ${issuer}#1001`);

  await server.call("PUT", "users/operator", { disabled: true });
  await page.getByLabel("Password").waitFor();
  await inspect(page, "sign-in-with-openid");
  await page.getByRole("link", { name: "Use your organisation's account" }).click();
  await page.getByText("you have no account here, or it is disabled").waitFor();
});

test("the provider's groups give a grant, and only to their members", async (context) => {
  await server.call("PUT", "groups/night", { openid_group: "team-1004" });
  await server.call("PUT", "feeds/reports/group-grants/night");
  for (const [account, shown] of [
    ["1004", "Open 2"],
    ["1005", "Open 0"],
  ]) {
    await server.call("PUT", `users/user${account}`, { roles: ["operator"], openid: `${issuer}#${account}` });
    const { page, signInAs } = await atProvider(context);
    await signInAs(account);
    await page.getByRole("button", { name: shown }).waitFor();
  }
  assert.deepEqual((await server.call("GET", "feeds/reports/group-grants")).items[0].readers, ["user1004"]);
});

test("an auditor is shown no control room", async (context) => {
  await server.call("PUT", "users/auditor", { roles: ["auditor"], openid: `${issuer}#1002` });
  const { page, signInAs, faults } = await atProvider(context);
  await signInAs("1002");
  await page.getByRole("heading", { name: "Archive" }).waitFor();
  assert.equal(await page.getByRole("link", { name: "Control room" }).count(), 0);
  assert.equal(await page.getByRole("region", { name: "Alerts" }).count(), 0);
  assert.deepEqual(faults(), []);
});

test("a name at the provider is nobody's here until an administrator links it", async (context) => {
  const { page, signInAs } = await atProvider(context);
  await signInAs("admin");
  await page.getByText(`whose openid is ${issuer}#admin`).waitFor();
  await page.getByLabel("Password").waitFor();
  await inspect(page, "sign-in-refused");
});

test("the provider's answer counts only for the sign-in that this browser began last", async (context) => {
  const { page, signInAs } = await atProvider(context);
  await page.request.get(`${server.url}/api/v1/openid/start`, { maxRedirects: 0 });
  await signInAs("1002");
  await page.getByText("this sign-in was not begun in this browser").waitFor();
});

test("an ID token that the provider's published key did not sign is refused", async (context) => {
  const { publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  wrongKey = { ...publicKey.export({ format: "jwk" }), kid: "only" };
  context.after(() => (wrongKey = undefined));
  await server.call("PUT", "users/analyst", { roles: ["analyst"], openid: `${issuer}#1003` });
  const { page, signInAs } = await atProvider(context);
  await signInAs("1003");
  await page.getByText("the sign-in through the OpenID provider failed").waitFor();
  assert.deepEqual((await server.call("GET", "audit?actor=analyst")).items, []);
});
