import createFetchClient, { type Client, type ClientOptions } from "openapi-fetch";
import type { components, paths } from "./schema.js";

export type { paths, operations } from "./schema.js";
export { MusterError, unwrap } from "./errors.js";
export { downloadFile, uploadFile } from "./files.js";
export { followRun, turnFrames } from "./streams.js";

/** Every named shape of the API, as in `Schemas["RunView"]`. */
export type Schemas = components["schemas"];
export type MusterClient = Client<paths>;

/** `baseUrl` is the server's address, with its path prefix if it has one. */
export function createClient({ token, ...options }: ClientOptions & { baseUrl: string; token?: string }): MusterClient {
  const client = createFetchClient<paths>(options);
  if (token) client.use({ onRequest: ({ request }) => void request.headers.set("Authorization", `Bearer ${token}`) });
  return client;
}
