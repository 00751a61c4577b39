import { unwrap } from "./errors.js";
import type { MusterClient, Schemas } from "./index.js";

/** Stores a file. Give its `id` in the `files` of a run or a turn. The name's suffix tells what kind it is. */
export function uploadFile(client: MusterClient, content: Blob, name: string): Promise<Schemas["FileView"]> {
  const form = new FormData();
  form.set("file", content, name);
  return unwrap(client.POST("/api/files", { body: { file: name }, bodySerializer: () => form }));
}

/** The bytes of an upload, or of one of a run's `artifacts`. */
export function downloadFile(client: MusterClient, file_id: string): Promise<Blob> {
  return unwrap(client.GET("/api/files/{file_id}/content", { params: { path: { file_id } }, parseAs: "blob" }));
}
