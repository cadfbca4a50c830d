// Follows the server's stream of updates, and connects again when it breaks.

// The server writes every second, so a much longer silence is a dead connection.
const SILENCE_MS = 15000;
const RETRY_MS = 2000;

const bearer = (token) => ({ Authorization: `Bearer ${encodeURIComponent(token)}` });

/** One answer in JSON, or null if none comes. `follow` says what is wrong then. */
export async function ask(token, path) {
  try {
    const response = await fetch(path, { headers: bearer(token), signal: AbortSignal.timeout(SILENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

/** Never returns. `onLost` is told whether the server refused the token. */
export async function follow(token, onUpdate, onLost) {
  for (;;) {
    let refused = false;
    const connection = new AbortController();
    let watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
    try {
      const response = await fetch("updates", { headers: bearer(token()), signal: connection.signal });
      refused = response.status === 401;
      let first = true;
      for await (const line of response.ok ? lines(response.body) : []) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
        try {
          onUpdate({ ...JSON.parse(line), first });
        } catch (error) {
          reportError(error); // a fault in drawing is no fault of the connection
        }
        first = false;
      }
    } catch {
      // However the stream ended, the answer is the same.
    }
    clearTimeout(watchdog);
    onLost(refused);
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const complete = (unfinished + chunk.value).split("\n");
    unfinished = complete.pop();
    yield* complete;
  }
}
