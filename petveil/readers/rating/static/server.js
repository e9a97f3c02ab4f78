// Talks to the server. Every request is safe to repeat, so one that goes unanswered is sent again until it is.

const secret = location.hash.match(/[0-9a-f]+/)?.[0] ?? "";
const LONGEST_PAUSE_MS = 3000;

export class Refusal extends Error {
  constructor(status) {
    super(`The server refused the request (${status}).`);
    this.status = status;
  }
}

// Resolves to the server's answer, or throws a Refusal. Calls `onTrouble` after each try that fails.
export async function ask(path, body, onTrouble) {
  for (let tries = 1; ; tries += 1) {
    try {
      const response = await fetch(`api/${path}`, {
        method: body ? "POST" : "GET",
        headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" },
        body: body && JSON.stringify(body),
        signal: AbortSignal.timeout(20000 * tries), // Longer each time, so that a slow line gets through.
      });
      if (response.ok) return await response.json();
      if ([401, 409, 422].includes(response.status)) throw new Refusal(response.status);
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    onTrouble();
    await new Promise((resolve) => setTimeout(resolve, Math.min(250 * tries, LONGEST_PAUSE_MS)));
  }
}
