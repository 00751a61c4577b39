export class MusterError extends Error {
  override name = "MusterError";

  constructor(
    /** The API's stable phrase, such as `run not found`. */
    readonly phrase: string,
    detail: string,
    /** Undefined for a failure within a stream. */
    readonly status?: number,
  ) {
    super(detail);
  }
}

/** The data of a call that went well. Throws a `MusterError` for any other. */
export async function unwrap<T>(call: Promise<{ data?: T; error?: unknown; response: Response }>): Promise<T> {
  const { data, error, response } = await call;
  if (response.ok) return data as T;
  // A proxy's error page has neither field, and the routes under /v1 have OpenAI's shape.
  const body: { error?: string | { code: string; message: string }; detail?: string } = Object(error);
  if (typeof body.error === "object") throw new MusterError(body.error.code, body.error.message, response.status);
  throw new MusterError(body.error ?? "http error", body.detail ?? `HTTP ${response.status}`, response.status);
}
