// Behaves as existing front ends do, faults included. Usage: [LOGIN=name] node front_end.mjs URL SPECIALIST...
const [base, ...specialists] = process.argv.slice(2);

async function post(path, body, token) {
  const response = await fetch(base + path, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response;
}

const login = { username: process.env.LOGIN ?? "visitor" };
const { access_token: token } = await (await post("/api/v1/auth/login/username", login)).json();
const team = await (await post("/api/multi-agent/init", { agent_names: specialists, model: "deepseek-chat" }, token)).json();

const turn = (agent_type, agent_name, new_message) =>
  post(
    "/api/multi-agent/run/stream",
    { agent_type, agent_name, new_message, d_agent_thread_id: team.thread_ids, model: "deepseek-chat", skill_stop_names: [] },
    token,
  );

async function askLeader(message) {
  const body = await (await turn("leader", team.main_agent_name, message)).text();
  let dispatches = [];
  let text = "";
  for (const line of body.split("\n")) {
    if (!line.startsWith("data:")) continue;
    const data = JSON.parse(line.slice(5));
    if (Array.isArray(data?.status)) dispatches = data.status;
    if (data?.[0]?.type === "AIMessageChunk") text += data[0].content;
  }
  return { dispatches, text };
}

const rounds = [];
let reply = await askLeader(`What should ${login.username} do?`);
while (reply.dispatches.length && rounds.length < 5) {
  rounds.push(reply.dispatches);
  // Only the headers are awaited, and the bodies are never read.
  for (const [agent, task] of reply.dispatches) await turn("special", agent, task);
  reply = await askLeader("Go on.");
}
process.stdout.write(JSON.stringify({ rounds, answer: reply.text }), () => process.exit(0));
