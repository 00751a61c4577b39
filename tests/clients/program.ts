// A program on the generated client. Usage: node program.js URL TOKEN
import { MusterError, createClient, downloadFile, followRun, turnFrames, unwrap, uploadFile, type Schemas } from "muster-client";

declare const process: { argv: string[] };

const [baseUrl, token] = process.argv.slice(2);
const client = createClient({ baseUrl, token });
const agent_names = ["researcher", "writer"];

async function routerJob(): Promise<string> {
  const team = await unwrap(client.POST("/api/multi-agent/init", { body: { agent_names } }));

  async function turn(agent_name: string, new_message: string) {
    const agent_type = agent_name === team.main_agent_name ? "leader" : "special";
    const body: Schemas["TurnRequest"] = { agent_type, agent_name, new_message, d_agent_thread_id: team.thread_ids };
    let text = "";
    let tasks: [string, string][] = [];
    for await (const frame of turnFrames(client.POST("/api/multi-agent/run/stream", { body, parseAs: "stream" }))) {
      if (frame.event === "messages" && frame.data[0].type === "AIMessageChunk") text += frame.data[0].content;
      if (frame.event === "message" && typeof frame.data.status !== "string") tasks = frame.data.status;
    }
    return { text, tasks };
  }

  let leader = await turn(team.main_agent_name, "Why?");
  while (leader.tasks.length) {
    await Promise.all(leader.tasks.map(([agent, task]) => turn(agent, task)));
    leader = await turn(team.main_agent_name, "Go on.");
  }
  return leader.text;
}

async function durableRun() {
  const body = { message: "Why?", agent_names, approve_plans: true };
  const { run_id } = await unwrap(client.POST("/api/multi-agent/runs", { body }));
  let written = "";
  for await (const event of followRun(client, run_id)) {
    if (event.type === "turn.delta" && event.agent === "writer") written += event.text;
    if (event.type === "run.finished") {
      const { done } = await followRun(client, run_id, { after: event.id }).next();
      return done && { written, final: event.final };
    }
    if (event.type === "plan.proposed") {
      const params = { path: { run_id } };
      await unwrap(client.POST("/api/multi-agent/runs/{run_id}/plan", { params, body: { decision: "approve" } }));
    }
  }
}

async function runWithAFileAndAQuestion() {
  const file = await uploadFile(client, new Blob(["The rent is 4711"]), "租金.txt");
  const body = { message: "How much?", agent_names, files: [file.id], ask_user: true, output_schema: { type: "integer" } };
  const { run_id } = await unwrap(client.POST("/api/multi-agent/runs", { body }));
  for await (const event of followRun(client, run_id)) {
    if (event.type === "run.finished") return [file.name, await (await downloadFile(client, file.id)).text(), event.output];
    if (event.type === "input.requested") {
      const params = { path: { run_id, pending_id: event.entry_id } };
      await unwrap(client.POST("/api/multi-agent/runs/{run_id}/pending/{pending_id}", { params, body: { answer: "Rent" } }));
    }
  }
}

async function coordinatorRun() {
  const body: Schemas["CoordinatorEvent"] = { type: "run", prompt: "Why?", strategy: "sequential", order: ["writer"] };
  const reply = await unwrap(client.POST("/run", { body }));
  return "meta" in reply && [reply.meta.status, reply.final];
}

async function failure(work: () => Promise<unknown>) {
  try {
    await work();
  } catch (error) {
    if (error instanceof MusterError) return [error.phrase, error.status];
  }
}

export function mistakes(event: Schemas["RunEvent"]) {
  // @ts-expect-error A run needs its message.
  void client.POST("/api/multi-agent/runs", { body: { agent_names } });
  // @ts-expect-error Only some events have text.
  void event.text;
}

const outcomes = [await routerJob(), await durableRun(), await runWithAFileAndAQuestion(), await coordinatorRun()];
const failures = [await failure(routerJob), await failure(() => followRun(client, "nobody's").next())];
console.log(JSON.stringify([...outcomes, ...failures]));
