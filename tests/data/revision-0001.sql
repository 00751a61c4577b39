-- A team after one turn, as revision 0001 stored it.
BEGIN TRANSACTION;
CREATE TABLE agents (
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	shared BOOLEAN NOT NULL, 
	profile JSON NOT NULL, 
	CONSTRAINT pk_agents PRIMARY KEY (owner, name)
);
INSERT INTO "agents" VALUES('token:ada','main-agent',0,'{"description":"Leads a team: hands out tasks, and answers from their results.","model":null,"skills":["agent_orchestration"],"soul":"You are the leader of a team of AI agents. You plan, delegate, and give the user one clear answer."}');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE briefings (
	thread_id TEXT NOT NULL, 
	roster TEXT NOT NULL, 
	CONSTRAINT pk_briefings PRIMARY KEY (thread_id)
);
INSERT INTO "briefings" VALUES('c0c980e9-7493-4071-b10f-0d4160c34695','["main-agent","writer"]');
CREATE TABLE inbox (
	seq INTEGER NOT NULL, 
	owner TEXT NOT NULL, 
	thread_id TEXT NOT NULL, 
	message_id TEXT NOT NULL, 
	message_seq INTEGER NOT NULL, 
	CONSTRAINT pk_inbox PRIMARY KEY (seq), 
	CONSTRAINT fk_inbox_message_seq FOREIGN KEY(message_seq) REFERENCES messages (seq)
);
CREATE TABLE messages (
	seq INTEGER NOT NULL, 
	body JSON NOT NULL, 
	CONSTRAINT pk_messages PRIMARY KEY (seq)
);
INSERT INTO "messages" VALUES(1,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- writer: Duties of writer.\n\nYou are the leader. Hand out tasks in this format:\n```agent_orchestration\n{\"dispatches\": [{\"agent\": \"<name>\", \"task\": \"<text>\"}]}\n```\nEach task must name the subject of the user''s request, which follows.","id":"f610ca4d-dad6-4cff-87c5-911df29640b9-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}');
INSERT INTO "messages" VALUES(2,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- writer: Duties of writer.\n\n你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。","id":"2f089046-308a-40ad-b3d4-e668fa4957e6-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}');
INSERT INTO "messages" VALUES(3,'{"type":"human","content":"Draft","id":"37188167-f674-4fa6-8308-d76b9b2f00aa-message","additional_kwargs":{}}');
INSERT INTO "messages" VALUES(4,'{"type":"ai","content":"Text","id":"37188167-f674-4fa6-8308-d76b9b2f00aa-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}');
INSERT INTO "messages" VALUES(5,'{"type":"human","content":"子智能体 writer 完成 Draft 工作, 交付内容为: Text","id":"37188167-f674-4fa6-8308-d76b9b2f00aa-result","additional_kwargs":{"kind":"result","sender":"writer"}}');
CREATE TABLE secrets (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	CONSTRAINT pk_secrets PRIMARY KEY (name)
);
CREATE TABLE thread_messages (
	seq INTEGER NOT NULL, 
	thread_id TEXT NOT NULL, 
	message_id TEXT NOT NULL, 
	message_seq INTEGER NOT NULL, 
	CONSTRAINT pk_thread_messages PRIMARY KEY (seq), 
	CONSTRAINT fk_thread_messages_message_seq FOREIGN KEY(message_seq) REFERENCES messages (seq), 
	CONSTRAINT fk_thread_messages_thread_id FOREIGN KEY(thread_id) REFERENCES threads (id)
);
INSERT INTO "thread_messages" VALUES(1,'c0c980e9-7493-4071-b10f-0d4160c34695','f610ca4d-dad6-4cff-87c5-911df29640b9-briefing',1);
INSERT INTO "thread_messages" VALUES(2,'8d2c7bb3-71b6-462c-9254-6fae5927a9bc','2f089046-308a-40ad-b3d4-e668fa4957e6-briefing',2);
INSERT INTO "thread_messages" VALUES(3,'8d2c7bb3-71b6-462c-9254-6fae5927a9bc','37188167-f674-4fa6-8308-d76b9b2f00aa-message',3);
INSERT INTO "thread_messages" VALUES(4,'8d2c7bb3-71b6-462c-9254-6fae5927a9bc','37188167-f674-4fa6-8308-d76b9b2f00aa-0',4);
INSERT INTO "thread_messages" VALUES(5,'c0c980e9-7493-4071-b10f-0d4160c34695','37188167-f674-4fa6-8308-d76b9b2f00aa-result',5);
CREATE TABLE threads (
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	metadata JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	CONSTRAINT pk_threads PRIMARY KEY (id)
);
INSERT INTO "threads" VALUES('c0c980e9-7493-4071-b10f-0d4160c34695','token:ada','{"team_id":"21601f3a-0be6-4807-a097-74ff589696a3","agent_name":"main-agent","team_role":"leader"}',1.79826032410292911524e+09,1.79826032413982534407e+09);
INSERT INTO "threads" VALUES('8d2c7bb3-71b6-462c-9254-6fae5927a9bc','token:ada','{"team_id":"21601f3a-0be6-4807-a097-74ff589696a3","agent_name":"writer","team_role":"specialist"}',1.79826032410292911524e+09,1.79826032413982534407e+09);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_tokens PRIMARY KEY (id)
);
CREATE TABLE turns (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	thread_id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	part TEXT NOT NULL, 
	state TEXT NOT NULL, 
	process TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	cancel_requested BOOLEAN NOT NULL, 
	upstream_run_id TEXT, 
	report JSON, 
	outcome JSON, 
	usage JSON, 
	created_at DOUBLE NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	CONSTRAINT pk_turns PRIMARY KEY (seq)
);
INSERT INTO "turns" VALUES(1,'37188167-f674-4fa6-8308-d76b9b2f00aa','token:ada','8d2c7bb3-71b6-462c-9254-6fae5927a9bc','writer','specialist','succeeded','host:1',1,0,'37188167-f674-4fa6-8308-d76b9b2f00aa',NULL,'{"status":"子智能体writer完成Draft工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false}',1.79826032412052106857e+09,1.79826032412052106857e+09,1.79826032413664555547e+09);
CREATE INDEX inbox_by_thread ON inbox (thread_id);
CREATE INDEX inbox_by_message ON inbox (message_seq);
CREATE UNIQUE INDEX turns_by_id ON turns (id);
CREATE INDEX turns_by_thread ON turns (thread_id, seq);
CREATE INDEX turns_in_flight ON turns (thread_id, seq) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX turns_one_running ON turns (thread_id) WHERE state = 'running';
CREATE INDEX threads_by_owner ON threads (owner, created_at);
CREATE UNIQUE INDEX thread_messages_once ON thread_messages (thread_id, message_id);
CREATE INDEX thread_messages_by_message ON thread_messages (message_seq);
CREATE UNIQUE INDEX agents_shared_once ON agents (name) WHERE shared;
COMMIT;
