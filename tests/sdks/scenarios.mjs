// What an application does with the JavaScript SDK: node scenarios.mjs API_URL TOKEN SCENARIO
import { Client } from "@langchain/langgraph-sdk";

const [apiUrl, token, scenario] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: null, defaultHeaders: { Authorization: `Bearer ${token}` } });

const saying = (content) => ({ messages: [{ role: "user", content }] });
const newThread = async () => (await client.threads.create()).thread_id;
const stream = (threadId, text, options) =>
  client.runs.stream(threadId, "writer", { input: saying(text), streamMode: ["messages-tuple", "values"], ...options });

async function partsOf(stream) {
  const parts = [];
  for await (const { event, data } of stream) parts.push([event, data]);
  return parts;
}

const scenarios = {
  async threads() {
    const made = await client.threads.create({ metadata: { topic: "bread" } });
    await client.threads.create({ metadata: { topic: "cake" } });
    const got = await client.threads.get(made.thread_id);
    const found = await client.threads.search({ metadata: { topic: "bread" } });
    await client.threads.delete(made.thread_id);
    return { made, got, found, gone: await client.threads.get(made.thread_id).catch((error) => error.status) };
  },

  async turn() {
    const threadId = await newThread();
    let created;
    const parts = await partsOf(stream(threadId, "Question", { onRunCreated: (run) => (created = run) }));
    const run = await client.runs.get(threadId, created.run_id);
    return { parts, run, run_of_frame: await client.runs.get(threadId, parts[0][1].run_id) };
  },

  async state() {
    const threadId = await newThread();
    const empty = await client.threads.getState(threadId);
    const written = await client.threads.updateState(threadId, { values: saying("Aside") });
    await partsOf(stream(threadId, "Question"));
    await client.threads.updateState(threadId, { values: (await client.threads.getState(threadId)).values });
    return {
      thread_id: threadId,
      empty,
      written: written.configurable,
      state: await client.threads.getState(threadId),
      history: await client.threads.getHistory(threadId),
    };
  },

  async cancel() {
    const threadId = await newThread();
    const parts = [];
    let cancelled = false;
    for await (const { event, data } of stream(threadId, "Question")) {
      parts.push([event, data]);
      if (event === "messages" && data[0].content && !cancelled) {
        cancelled = true;
        await client.runs.cancel(threadId, parts[0][1].run_id, true);
      }
    }
    const run = await client.runs.get(threadId, parts[0][1].run_id);
    return { parts, run, next: await partsOf(stream(threadId, "Again")) };
  },
};

console.log(JSON.stringify(await scenarios[scenario]()));
