// Requests to the service. The browser itself adds the token, where one is needed.

/** Follows the page's own address, so that a proxy may serve it under any prefix. */
export const SERVER = (location.origin + location.pathname).replace(/\/$/, "");

/** `status` is 0 where no reply came. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** "?a=1&b=2" of the fields that have a value, or nothing. */
export function queryText(fields = {}) {
  const text = String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
  return text && `?${text}`;
}

export const url = (path, fields) => SERVER + path + queryText(fields);

export const get = (path, fields, signal) => request(url(path, fields), { signal });

export function send(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(url(path), { method, headers, body: body && JSON.stringify(body), signal });
}

async function request(address, options) {
  const reply = await fetch(address, options).catch(() => {
    throw new ApiError("The service doesn't answer", 0);
  });
  if (reply.ok) return reply.json();
  // A proxy's own error page is not JSON.
  const body = await reply.json().catch(() => null);
  throw new ApiError(body?.error?.message ?? `The reply was HTTP ${reply.status}`, reply.status);
}
