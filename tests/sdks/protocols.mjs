// Real clients against a gateway: node protocols.mjs URL TOKEN SCENARIO. Prints what the scenario saw, as JSON.
const [url, token, scenario] = process.argv.slice(2);

/** The client checks each event with its own verifier, and throws where one is out of order. */
async function agUi() {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: `${url}/ag-ui/desk`, headers: { Authorization: `Bearer ${token}` } });
  const runs = [];
  async function run(options, content) {
    if (content) agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    const events = [];
    runs.push(events);
    await agent.runAgent(options, { onEvent: ({ event }) => void events.push(event) });
    return events.at(-1);
  }
  return { agent, run, seen: () => ({ runs, messages: agent.messages }) };
}

async function vercel() {
  const [{ createOpenAI }, ai] = await Promise.all([import("@ai-sdk/openai"), import("ai")]);
  return { ...ai, model: createOpenAI({ baseURL: `${url}/v1`, apiKey: token })("desk") };
}

const scenarios = {
  async approval() {
    const { run, seen } = await agUi();
    const [interrupt] = (await run({}, "Refund A1")).outcome.interrupts;
    const payload = { approved: true, editedArgs: { amount: 5 } };
    await run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload }] });
    await run({}, "Thanks");
    return seen();
  },

  async clientTool() {
    const { agent, run, seen } = await agUi();
    const tools = [{ name: "locate", description: "Where the user is.", parameters: { type: "object" } }];
    const context = [{ description: "The open page", value: "Orders" }];
    const [toolCallId] = (await run({ tools, context }, "Where am I?")).outcome.pendingToolCallIds;
    agent.addMessage({ id: "result", role: "tool", toolCallId, content: "Lisbon" });
    await run({ tools });
    return seen();
  },

  async planAndQuestion() {
    const { run, seen } = await agUi();
    let last = await run({}, "Write");
    for (const payload of [true, "Short"]) {
      last = await run({ resume: [{ interruptId: last.outcome.interrupts[0].id, status: "resolved", payload }] });
    }
    return seen();
  },

  async once() {
    const { run, seen } = await agUi();
    await run({}, "Why?").catch(() => {});
    return seen();
  },

  async streamAndFollowUp() {
    const { streamText, model } = await vercel();
    const messages = [{ role: "user", content: "Why?" }];
    const first = streamText({ model, messages });
    messages.push(...(await first.response).messages, { role: "user", content: "And?" });
    const second = streamText({ model, messages });
    return { texts: [await first.text, await second.text], reasoning: await first.reasoningText, usage: await first.usage };
  },

  async typed() {
    const { generateText, Output, model } = await vercel();
    const { z } = await import("zod");
    return (await generateText({ model, prompt: "How many?", output: Output.object({ schema: z.object({ n: z.number() }) }) })).output;
  },

  async repeated() {
    const { generateText, model } = await vercel();
    return (await generateText({ model, prompt: "Why?" })).text;
  },

  async broken() {
    const { streamText, model } = await vercel();
    const errors = [];
    const result = streamText({ model, prompt: "Why?", maxRetries: 0, onError: ({ error }) => errors.push(error) });
    await result.consumeStream();
    return { errors: errors.length, reason: await result.finishReason.then(String, () => "error") };
  },
};

console.log(JSON.stringify(await scenarios[scenario]()));
