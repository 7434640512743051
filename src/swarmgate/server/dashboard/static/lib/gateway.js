// Requests to the gateway. Paths are relative, so that the page works behind a proxy's prefix.

import { queryOf } from "./address.js";

const USUAL_TIMEOUT_SECONDS = 10;
// Gateways behind one proxy share an origin, and so their storage. None may be sent another's key.
const STORED_AS = `swarmgate-key ${location.pathname}`;

let key = withStorage((storage) => storage.getItem(STORED_AS)) ?? "";

/** A request that was refused, with the gateway's own words, or that the gateway never answered (`isAway`). */
export class RequestFailed extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
    this.isAway = status === null;
  }
}

export const hasKey = () => key !== "";

export function keepKey(given) {
  key = given;
  withStorage((storage) => storage.setItem(STORED_AS, key));
}

export function forgetKey() {
  key = "";
  withStorage((storage) => storage.removeItem(STORED_AS));
}

export const get = (path, query, signal) => request("GET", path, { query, signal });

/** Resolves to the reply's JSON, or rejects with a RequestFailed. `signal` may abort it. */
export async function request(method, path, { query = {}, body, signal, timeoutSeconds = USUAL_TIMEOUT_SECONDS } = {}) {
  const timeout = AbortSignal.timeout(timeoutSeconds * 1000);
  const search = queryOf(query);
  let response, text;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      method,
      headers: { "x-swarmgate-key": asHeader(key), ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    text = await response.text();
  } catch {
    throw new RequestFailed(`The gateway does not answer${timeout.aborted ? ` within ${timeoutSeconds} s` : ""}.`);
  }
  const reply = parsed(text || "{}");
  if (response.ok && reply) return reply;
  if (reply?.error?.message) throw new RequestFailed(reply.error.message, response.status);
  // These are not the gateway's words, so they are probably a proxy's.
  throw new RequestFailed(`The gateway does not answer: the reply was ${response.status}, and not its own.`);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** `fetch` takes a header as one character for each byte, and throws at any other. */
function asHeader(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

/** A browser that blocks storage throws. The key then lasts until the page is reloaded. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
