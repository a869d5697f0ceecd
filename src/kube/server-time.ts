/** A JSON answer with the API server's time, which is to the second. The clocks of nodes and pods may be wrong. */
export function timedAnswer<T>(answer: { text: string; headers: { date?: string | undefined } }): {
  body: T;
  serverNow: number;
} {
  const serverNow = Date.parse(answer.headers.date ?? "");
  if (Number.isNaN(serverNow)) throw new Error("the API server's answer has no Date header");
  return { body: JSON.parse(answer.text) as T, serverNow };
}
