# Muster's configuration. Every key is optional; docs/reference/config.md describes them all.
# Keys belong in a .env file beside this one: see .env.example.

# Notices and status text: zh or en.
language: zh

# The default is the first model whose key is set. To choose another, add `default_model: NAME`.
models:
  - name: deepseek-chat
    provider: deepseek
    model: deepseek-flash
    api_key: ${DEEPSEEK_API_KEY}
    extra_body: {thinking: {type: disabled}}

  - name: glm-4
    provider: glm
    model: glm-4-plus
    api_key: ${GLM_API_KEY}

  - name: gpt-6.1-terra
    provider: openai
    api_key: ${OPENAI_API_KEY}

  - name: claude-sonnet-5-6
    provider: anthropic

  - name: gemini-3.8-flash
    provider: google

  # OpenAI retires this one on 2027-01-14. From then on its name stands for gpt-6.1-terra.
  - name: gpt-4o
    provider: openai
    api_key: ${OPENAI_API_KEY}

  # docs/reference/models.md lists more providers.
  # A local server (Ollama, vLLM, llama.cpp) needs no key.
  # - name: local
  #   model: qwen3:8b
  #   base_url: http://127.0.0.1:11434/v1
  #   context_tokens: 8192
  #   tool_calls: false  # for a model that has none: the leader then dispatches in text

coordinator:
  timeout_seconds: 900  # for each agent call of /run and `muster run`

# Each is also a model for OpenAI's clients: see docs/guides/openai.md.
teams:
  - {name: desk, description: Researches and writes., agent_names: [researcher, analyst, writer]}

# To give them tools, see docs/guides/tools.md.
agents:
  - name: researcher
    kind: model
    description: Explains facts and background.
    system_prompt: >-
      You are a researcher. Give the facts that bear on your task, the most important first. Keep what is established
      apart from what you infer. You cannot browse: say so where a fact may have changed, and never invent a source.
      Be brief, and write in the language of the task.

  - name: analyst
    kind: model
    description: Solves problems with numbers, and weighs options and risks.
    system_prompt: >-
      You are an analyst. Work through a calculation step by step, and end with its result. Where there are options,
      compare them, name the main risks, and recommend one. Be brief, and write in the language of the task.

  - name: writer
    kind: model
    description: Writes and edits text.
    system_prompt: >-
      You are a writer. Deliver the finished text that your task asks for, and nothing else. Use what your teammates
      have found, keep their facts as they are, and prefer plain words. Write in the language of the task.
