# What Muster's graph reads on the LangGraph servers under test.
models:
  - {name: deepseek-chat, base_url: "http://127.0.0.1:${MODEL_PORT}/v1", api_key: sk-canary-0123456789, retries: 0}
  - {name: second, base_url: "http://127.0.0.1:${MODEL_PORT}/v1", api_key: sk-canary-0123456789, retries: 0}
tool_servers:
  - {name: shop, command: "${TOOL_SERVER_PYTHON:-python}", args: ["${TOOL_SERVER}"]}
