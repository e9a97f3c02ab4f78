// Talks to the server, and keeps the layers of the few scans around the one in view.

const token = location.hash.slice(1);
const MOST_LAYERS = 15;
const layers = new Map();

async function request(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, {
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      ...options,
    });
  } catch {
    throw new Error("The server does not answer. Every decision that it confirmed is saved.");
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server failed (${response.status}).` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export const get = async (path) => (await request(path)).json();
export const post = async (path, body = {}) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

// Resolves to the layer's facts, with its `bytes`.
export function layer(id, name, query) {
  const path = `scans/${id}/${name}?${new URLSearchParams(query)}`;
  const found = layers.get(path) ?? request(path).then(async (response) => ({
    ...JSON.parse(response.headers.get("X-Layer")),
    bytes: await response.arrayBuffer(),
  }));
  found.catch(() => layers.delete(path));
  layers.delete(path);
  layers.set(path, found);
  if (layers.size > MOST_LAYERS) layers.delete(layers.keys().next().value);
  return found;
}

export const forgetLayers = () => layers.clear();
