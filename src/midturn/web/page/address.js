/** What the page keeps between loads: the session in its address, and the token out of it. */

// Several apps may be mounted on one origin.
const TOKEN_KEY = `midturn token ${location.pathname}`;

export const serverUrl = new URL(".", location.href).href;

/** @type {string | undefined} For a browser that refuses storage. */
let unstored;

/** @param {string | undefined} token */
export function keepToken(token) {
  try {
    if (token) localStorage.setItem(TOKEN_KEY, token);
    else localStorage.removeItem(TOKEN_KEY);
  } catch {
    unstored = token;
  }
}

function keptToken() {
  try {
    return unstored ?? localStorage.getItem(TOKEN_KEY) ?? undefined;
  } catch {
    return unstored;
  }
}

/**
 * A token in the address is moved to storage, where other tabs find it.
 * @param {string | null} [open] The session that a link with only a token leaves open.
 */
export function readAddress(open = null) {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  const sessionId = fragment.get("session") ?? (token === null ? null : open);
  if (token !== null) {
    keepToken(token);
    history.replaceState(null, "", addressOf(sessionId));
  }
  return { token: keptToken(), sessionId };
}

/** @param {string | null} sessionId */
export function addressOf(sessionId) {
  const fragment = sessionId ? `#${new URLSearchParams({ session: sessionId })}` : "";
  return location.pathname + location.search + fragment;
}
