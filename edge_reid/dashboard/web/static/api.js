// The client of the JSON API.

const REQUEST_TIMEOUT_MS = 8000;

/** Fetches `/api/v1/${path}` and returns its JSON. Throws on a timeout or an error status. */
export async function fetchJson(path) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), REQUEST_TIMEOUT_MS);
  try {
    const response = await fetch(`/api/v1/${path}`, { signal: controller.signal });
    if (response.status === 401) location.reload(); // the server then redirects to the login page
    const body = await response.json();
    if (!response.ok) throw new Error(body.error);
    return body;
  } finally {
    clearTimeout(timer);
  }
}
