// Checkpoints of one folder, through `snap serve --allow-root DIR`.
import createClient from "openapi-fetch";
import type { components, paths } from "./snapstore.js";

function data<T>(answer: { data?: T; error?: { error: { message: string; hint: string } } }): T {
  if (answer.error) throw new Error(`${answer.error.error.message}; ${answer.error.error.hint}`);
  return answer.data as T;
}

export async function openCheckpoints(baseUrl: string, token: string, folder: string) {
  const api = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
  const { project } = data(await api.POST("/api/v1/projects", { body: { folder } }));
  const path = { project };

  /** Returns the id of the folder's present state. */
  async function record(message: string) {
    const body = { message, tracked: true };
    return data(await api.POST("/api/v1/projects/{project}/snapshots", { params: { path }, body })).id;
  }

  /** Without `to`, the changes up to the folder's present state. */
  async function* changes(from: string, to?: string) {
    for (let cursor: number | null = 0; cursor !== null; ) {
      const query: { from: string; to?: string; cursor: number } = { from, to, cursor };
      const page = data(await api.GET("/api/v1/projects/{project}/diff", { params: { path, query } }));
      yield* page.data;
      cursor = page.meta.next_cursor;
    }
  }

  async function patch(from: string, to?: string) {
    const params = { path, query: { from, to } };
    return data(await api.GET("/api/v1/projects/{project}/patch", { params, parseAs: "text" })) ?? "";
  }

  async function content(ref: string, file: string) {
    const params = { path, query: { ref, path: file } };
    return data(await api.GET("/api/v1/projects/{project}/file", { params, parseAs: "text" })) ?? "";
  }

  /** Each changed text file, with its counts of lines and both contents. */
  async function* files(from: string, to: string) {
    for await (const change of changes(from, to)) {
      if (change.binary || (change.new ?? change.old)?.kind === "directory") continue;
      const before = change.old ? await content(from, change.path) : "";
      const after = change.new ? await content(to, change.path) : "";
      yield { path: change.path, added: change.added, removed: change.removed, before, after };
    }
  }

  /** Puts those files back as they were, or without `paths` the whole folder. */
  async function restore(ref: string, paths: string[] = []) {
    data(await api.POST("/api/v1/projects/{project}/restore", { params: { path }, body: { ref, paths } }));
  }

  /** Reports one of your agent's events. Await it before the agent goes on. */
  async function report(body: components["schemas"]["NewCheckpoint"]) {
    return data(await api.POST("/api/v1/projects/{project}/checkpoints", { params: { path }, body }));
  }

  /** Undoes the agent's last turn if the user confirms the preview. It throws at a conflict, or a change in doubt. */
  async function rewind(confirm: (preview: components["schemas"]["Reverted"]) => Promise<boolean>) {
    const post = async (body: components["schemas"]["Rewind"]) =>
      data(await api.POST("/api/v1/projects/{project}/rewind", { params: { path }, body }));
    const preview = await post({ dry_run: true });
    return (await confirm(preview)) ? post({ expect: preview.result }) : null;
  }

  return { record, changes, patch, files, restore, report, rewind };
}
