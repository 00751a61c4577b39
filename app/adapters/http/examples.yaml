# An example for each route of the OpenAPI document, by its operation id. A test holds them to their schemas.

health: {response: {status: ok}}
ready: {response: {status: ready}}
get_metrics: {response: "muster_turns_total{outcome=\"succeeded\",part=\"leader\"} 2.0\n"}
get_caller: {response: {name: ada, source: user, role: admin}}
log_in:
  request: {username: ada, password: correct horse}
  response: {access_token: eyJhbGciOi..., token_type: bearer, expires_in: 604800}

list_teams:
  response:
    teams: [{name: desk, description: Researches and writes., agent_names: &names [researcher, writer], strategy: leader}]
init_team:
  request: {agent_names: *names}
  response:
    status: success
    main_agent_name: main-agent
    thread_ids: &threads
      main-agent: &thread 6f1c0a52-7d0e-4f3b-9a55-0d7573746501
      researcher: 6f1c0a52-7d0e-4f3b-9a55-0d7573746502
      writer: 6f1c0a52-7d0e-4f3b-9a55-0d7573746503
stream_team_turn:
  request: {d_agent_thread_id: *threads, agent_name: main-agent, new_message: &question "Why is the sky blue?"}
  frame: {event: message, data: {status: [[researcher, &task Find the physics]]}}

start_run:
  status: 202
  request: {message: *question, agent_names: *names, budget: {max_calls: 10}}
  response: {run_id: &run_id 0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44, thread_ids: *threads}
list_runs:
  response:
    next_cursor: null
    runs:
      - &summary
        run_id: *run_id
        status: running
        stop_reason: null
        strategy: leader
        team: null
        message: *question
        thread_ids: *threads
        created_at: &at "2026-01-05T09:00:00Z"
        ended_at: null
        conversation_id: &conversation 5d2f7a90-1c3b-4e8d-b6a4-9e0c1f2a3b4c
        retry_of: null
get_run:
  path: &of_run {run_id: *run_id}
  response: &run
    run_id: *run_id
    status: succeeded
    stop_reason: answered
    final: &answer Air scatters blue light more than red.
    error: null
    detail: null
    warnings: []
    strategy: leader
    thread_ids: *threads
    usage:
      total: &tokens {prompt_tokens: 420, completion_tokens: 9, total_tokens: 429}
      agents: {main-agent: *tokens}
      cache_hits: 0
      cost: 0.0001
      estimated: false
    turns:
      - turn_id: &turn_id 0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44-1
        agent: main-agent
        attempt: 1
        status: succeeded
        leads: true
        part: lead
        round: 1
        message: *question
        text: *answer
        partial: false
        truncated: false
        question: false
        dispatches: []
        tool_calls: []
        error: null
        detail: null
        usage: {<<: *tokens, cached_tokens: 0, cost: 0.0001, estimated: false}
    plan: null
    round: 0
    created_at: *at
    ended_at: *at
    message: *question
    conversation_id: *conversation
    metadata: {ticket: "17"}
    budget: {max_calls: 10, max_tokens: null, max_cost: null, max_seconds: null, spent: null}
    retry_of: null
    output: null
    pending: []
    artifacts: []
follow_run:
  path: *of_run
  frame: {type: turn.delta, at: *at, turn_id: *turn_id, agent: main-agent, attempt: 1, text: Air scatters}
decide_plan:
  path: *of_run
  request: {decision: approve, dispatches: &plan [{agent: researcher, task: *task}]}
  response: {<<: *run, status: running, stop_reason: null, final: null, turns: [], plan: *plan, round: 1, ended_at: null}
list_pending:
  response:
    next_cursor: null
    pending:
      - &entry
        run_id: *run_id
        id: &entry_id 0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44-2-1-0
        kind: tool
        agent: support
        turn_id: 0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44-2
        requested_at: *at
        tool: shop__refund
        arguments: {order: A1, amount: 90}
decide_pending:
  path: {<<: *of_run, pending_id: *entry_id}
  request: {decision: approve}
  response: {<<: *entry, decision: approve, decided_by: "user:ada", decided_at: *at, warnings: []}
steer_run:
  path: *of_run
  status: 202
  request: {message: &correction "Refund only the shipping."}
  response: {id: 0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44-message-1, message: *correction}
cancel_run:
  path: *of_run
  response:
    {<<: *run, status: cancelled, stop_reason: null, final: null, turns: [], error: cancelled, detail: Cancelled.}
retry_run:
  path: *of_run
  status: 202
  request: {budget: {max_calls: 20}}
  response: {run_id: 7c41e3d8-9b2a-4f60-8d15-2a6b5c4d3e2f, thread_ids: *threads}
delete_run: {path: *of_run, status: 204}
list_conversations:
  response:
    next_cursor: null
    conversations: [{conversation_id: *conversation, message: *question, created_at: *at, runs: 1, last_run: *summary}]
delete_conversation: {path: {conversation_id: *conversation}, status: 204}

upload_file:
  status: 201
  request: {file: &content "item,price\nbread,3\n"}
  response: &file {id: &file_id 3e7a1c52-8d4b-4f6a-9c21-5b0d7e6f8a93, name: prices.csv, media_type: text/csv, size: 19}
list_files: {response: {files: [*file], next_cursor: null}}
get_file: {path: &of_file {file_id: *file_id}, response: *file}
download_file: {path: *of_file, response: *content}
delete_file: {path: *of_file, status: 204}

create_thread:
  request: {metadata: &metadata {topic: sky}}
  response: &thread_view
    {thread_id: *thread, status: idle, created_at: *at, updated_at: *at, metadata: *metadata, values: {}, interrupts: {}}
search_threads: {request: {metadata: *metadata}, response: [*thread_view]}
get_thread: {path: &of_thread {thread_id: *thread}, response: *thread_view}
delete_thread: {path: *of_thread, response: {thread_id: *thread, success: true}}
get_state:
  path: *of_thread
  response: &state
    values: &messages {messages: [{type: human, content: *question, id: first}]}
    next: []
    metadata: {}
    checkpoint: &checkpoint {id: "1", ts: *at, thread_id: *thread, checkpoint_ns: "", checkpoint_id: "1"}
    configurable: *checkpoint
    checkpoint_id: "1"
    parent_checkpoint_id: null
    created_at: *at
    tasks: []
append_to_state: {path: *of_thread, request: {values: *messages}, response: *state}
get_history: {path: *of_thread, response: [*state]}
stream_thread_run:
  path: *of_thread
  request: {assistant_id: researcher, input: *messages}
  frame: {event: messages, data: [{type: AIMessageChunk, content: Air scatters, id: second}, {langgraph_node: model}]}
get_thread_run:
  path: &of_turn {thread_id: *thread, run_id: *turn_id}
  response:
    run_id: *turn_id
    thread_id: *thread
    assistant_id: main-agent
    status: success
    outcome: {status: []}
    partial_text: null
    created_at: *at
    updated_at: *at
    metadata: {}
    total_input_tokens: 420
    total_output_tokens: 9
    total_tokens: 429
    usage_estimated: false
    cost: 0.0001
cancel_thread_run: {path: *of_turn, status: 202}

create_agent:
  status: 201
  request: &poet {name: poet, description: Writes short poems., soul: You are a poet.}
  response: &agent {<<: *poet, model: null, skills: [], tools: [], shared: false, editable: true, model_backed: true}
list_agents: {response: {agents: [*agent]}}
get_agent: {path: &of_agent {name: poet}, response: *agent}
change_agent: {path: *of_agent, request: {soul: You are a poet.}, response: *agent}
delete_agent: {path: *of_agent, status: 204}
list_models:
  response:
    token_usage: {enabled: true}
    models:
      - {name: gpt-6.1-terra, model: gpt-6.1-terra, display_name: gpt-6.1-terra, description: null, supports_thinking: false, supports_reasoning_effort: false}
list_skills:
  response: {skills: [{name: haiku, description: Writes a haiku., license: null, category: public, enabled: true}]}
list_tools:
  response:
    servers: [{name: shop, description: Our stock., tools: [{name: shop.stock, description: Counts an item.}], error: null}]
get_usage:
  response:
    since: "2026-01-05"
    until: "2026-01-05"
    total: &spent {<<: *tokens, calls: 1, cached_tokens: 0, cache_write_tokens: 0, cost: 0.0001}
    usage: [{<<: *spent, caller: "user:ada", day: "2026-01-05", model: gpt-6.1-terra}]
render_markdown:
  request: {text: "**Blue** <script>"}
  response: {html: "<p><strong>Blue</strong> &lt;script&gt;</p>\n"}

get_chat_model:
  path: {name: desk}
  response: &desk {id: desk, object: model, created: 0, owned_by: muster, description: Researches and writes.}
list_chat_models: {response: {object: list, data: [*desk]}}
complete_chat:
  request: {model: desk, messages: [{role: user, content: *question}]}
  response:
    <<: &heading {id: chatcmpl-0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44, created: 1767603600, model: desk}
    object: chat.completion
    choices: [{index: 0, finish_reason: stop, message: {role: assistant, content: *answer, reasoning_content: "[main-agent] ..."}}]
    usage: *tokens
    muster: {run_id: *run_id, stop_reason: answered, warnings: [], cost: 0.0001}
  frame:
    <<: *heading
    object: chat.completion.chunk
    choices: [{index: 0, finish_reason: null, delta: {content: *answer, reasoning_content: null}}]
    usage: null
create_response:
  request: {model: desk, input: *question}
  response: &response
    id: &response_id resp_0b9e6c1e-52a4-4c57-8a0f-3f1d2b7c9e44
    object: response
    status: completed
    model: desk
    output: [{type: message, role: assistant, content: [{type: output_text, text: *answer}]}]
    muster: {run_id: *run_id, stop_reason: answered, warnings: [], cost: 0.0001}
  frame: {type: response.output_text.delta, sequence_number: 12, delta: *answer}
get_response: &of_response
  path: {response_id: *response_id}
  response: *response
cancel_response: *of_response

run_ag_ui:
  path: {team: desk}
  request: {threadId: sky, runId: first, messages: [{id: one, role: user, content: *question}]}
  frame: {type: TEXT_MESSAGE_CONTENT, messageId: two, delta: *answer}
get_a2a_card:
  path: {team: desk}
  response: {name: desk, description: Researches and writes., capabilities: {streaming: true}}
call_a2a:
  path: {team: desk}
  request:
    jsonrpc: "2.0"
    id: 1
    method: SendMessage
    params: {message: {messageId: one, role: ROLE_USER, parts: [{text: *question}]}}
  response: {jsonrpc: "2.0", id: 1, result: {task: {id: *run_id, status: {state: TASK_STATE_COMPLETED}}}}
  frame: {jsonrpc: "2.0", id: 1, result: {statusUpdate: {taskId: *run_id, status: {state: TASK_STATE_WORKING}}}}

send_event:
  request: {type: run, prompt: *question, strategy: sequential}
  response:
    strategy: sequential
    prompt: *question
    rounds: [{step: 1, agent: writer, response: *answer}]
    final: *answer
    meta:
      status: ok
      run_id: &trace_id 5d41402abc4b
      strategy: sequential
      agents: [writer]
      elapsed_seconds: 1.2
      usage: {total: *tokens, agents: {writer: *tokens}, cache_hits: 0}
register_agents:
  request: {type: register, agents: [{name: parrot, kind: echo}]}
  response: {registered: [parrot]}
describe_agents:
  response:
    agents:
      - {name: writer, role: null, provider: openai, model: gpt-6.1-terra, capabilities: [], has_handler: false, total_usage: *tokens, cache: false, cache_hits: 0}
unregister_agent: {path: {name: parrot}, response: {deleted: parrot}}
get_status:
  response:
    status: ok
    version: 0.2.0
    agents: [{name: writer, health: {calls: 1, ok: 1, errors: 0, timeouts: 0, avg_ms: 1200}}]
    runs: 1
    sessions: 0
list_traces:
  response:
    runs:
      - &trace
        run_id: *trace_id
        owner: "user:ada"
        session_id: null
        strategy: sequential
        status: ok
        prompt: *question
        started_at: *at
        finished_at: *at
        spans: 1
        span_errors: 0
        tasks: 1
        error: null
get_trace:
  path: {run_id: *trace_id}
  response:
    <<: *trace
    span_list: [{agent: writer, kind: agent, status: ok, duration_ms: 1200, at: *at}]
    task_list: [{name: "1", kind: "1", status: ok, agent: writer}]
list_history: {response: {records: [], enabled: false}}
list_sessions:
  response:
    count: 1
    ttl: 900
    max_sessions: 100
    sessions: [{session_id: sky, owner: "user:ada", created_at: 1767603600, last_active: 1767603600, messages: 2}]
clean_up_sessions: {response: {evicted: []}}
delete_session: {path: {session_id: sky}, response: {deleted: sky}}
