// Calls to the server. The key is held only in memory.

const TIMEOUT_MS = 15_000;
const PASSING = [0, 429, 502, 503, 504]; // statuses that a later try may not meet

export const access = { key: "" };

export class Failure extends Error {
  // A status of 0 stands for no reply.
  constructor(status, message, retryAfter) {
    super(message);
    this.status = status;
    this.retryMs = PASSING.includes(status) ? 1000 * (Number(retryAfter) || 1) : null;
  }
}

export async function fetchText(path, { body, method = body ? "POST" : "GET", signal, timeoutMs = TIMEOUT_MS } = {}) {
  let reply, text;
  try {
    reply = await fetch(path, {
      method,
      body: JSON.stringify(body),
      headers: access.key ? { Authorization: `Bearer ${access.key}` } : {},
      signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), ...(signal ? [signal] : [])]),
    });
    text = await reply.text();
  } catch {
    throw new Failure(0, "The server does not answer");
  }
  if (reply.ok) return text;
  throw new Failure(reply.status, `The server says: ${errorIn(text) ?? reply.status}`, reply.headers.get("Retry-After"));
}

export const call = async (path, options) => JSON.parse(await fetchText(path, options));

function errorIn(text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return undefined; // a proxy's own page
  }
}
