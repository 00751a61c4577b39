-- Ten runs as release 0.1.0 had stored them when it was killed, with its DBOS tables and without its secrets.
BEGIN TRANSACTION;
CREATE TABLE agents (
	owner TEXT NOT NULL,
	name TEXT NOT NULL,
	shared BOOLEAN NOT NULL,
	profile JSON NOT NULL,
	CONSTRAINT pk_agents PRIMARY KEY (owner, name)
);
INSERT INTO "agents" VALUES('token:ada','main-agent',0,'{"description":"Leads a team: hands out tasks, and answers from their results.","model":null,"skills":["agent_orchestration"],"soul":"You are the leader of a team of AI agents. You plan, delegate, and give the user one clear answer.","tools":[]}');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('7522f4a1-7f41-4544-b501-70adb6efe961','1',1798516741000,1798516741000,'muster');
CREATE TABLE briefings (
	thread_id TEXT NOT NULL,
	roster TEXT NOT NULL,
	CONSTRAINT pk_briefings PRIMARY KEY (thread_id)
);
INSERT INTO "briefings" VALUES('a66dc5af-110b-47ca-8f9b-23bca3ad8dad','["main-agent","researcher","writer"]');
INSERT INTO "briefings" VALUES('ceab7ae7-c3a6-418a-bbd0-43660cf89637','["main-agent","researcher","writer"]');
INSERT INTO "briefings" VALUES('b40611e8-9de6-4c43-9f25-e2b269515dfb','["main-agent","researcher","writer"]');
INSERT INTO "briefings" VALUES('aaa1fd81-6d3a-4209-be17-c2147db782aa','["main-agent","researcher","writer"]');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE deliveries (
	thread_id TEXT NOT NULL,
	holder TEXT NOT NULL,
	until DOUBLE NOT NULL,
	CONSTRAINT pk_deliveries PRIMARY KEY (thread_id)
);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE inbox (
	seq INTEGER NOT NULL,
	owner TEXT NOT NULL,
	thread_id TEXT NOT NULL,
	message_id TEXT NOT NULL,
	message_seq INTEGER NOT NULL,
	CONSTRAINT pk_inbox PRIMARY KEY (seq),
	CONSTRAINT fk_inbox_message_seq FOREIGN KEY(message_seq) REFERENCES messages (seq)
);
INSERT INTO "inbox" VALUES(4,'token:ada','217177c7-3a23-48c5-b007-b82b18591206','0200afb6-b15c-4909-974c-e2d153b4b284-2-result',47);
CREATE TABLE memories (
	seq INTEGER NOT NULL,
	scope TEXT NOT NULL,
	chars INTEGER NOT NULL,
	message JSON NOT NULL,
	CONSTRAINT pk_memories PRIMARY KEY (seq)
);
CREATE TABLE messages (
	seq INTEGER NOT NULL,
	body JSON NOT NULL, quotes INTEGER,
	CONSTRAINT pk_messages PRIMARY KEY (seq)
);
INSERT INTO "messages" VALUES(1,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\nYou are the leader. Hand out tasks in this format:\n```agent_orchestration\n{\"dispatches\": [{\"agent\": \"<name>\", \"task\": \"<text>\"}]}\n```\nEach task must name the subject of the user''s request, which follows.","id":"4fcd674d-9e56-4c02-a91e-5f0b3a2f4cdb-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(2,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\n你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。","id":"7c0ffae9-c499-4078-9283-8829dffcf114-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(3,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\nYou are the leader. Hand out tasks in this format:\n```agent_orchestration\n{\"dispatches\": [{\"agent\": \"<name>\", \"task\": \"<text>\"}]}\n```\nEach task must name the subject of the user''s request, which follows.","id":"47b96eac-6cbf-4bcd-baa9-1b4ac30f6103-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(4,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\n你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。","id":"2e3bfec5-758a-4f4b-ac86-b0b1205f7da1-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(5,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\nYou are the leader. Hand out tasks in this format:\n```agent_orchestration\n{\"dispatches\": [{\"agent\": \"<name>\", \"task\": \"<text>\"}]}\n```\nEach task must name the subject of the user''s request, which follows.","id":"af7539bf-82f0-4a88-aa4c-3ba76a23ec6b-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(6,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\n你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。","id":"89f00525-cf78-45b1-8a84-c278d4b56ff0-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(7,'{"type":"human","content":"Job-finished","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(8,'{"type":"human","content":"总控智能体收到用户消息: Job-finished","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-request","additional_kwargs":{"kind":"request","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(9,'{"type":"ai","content":"","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-0","additional_kwargs":{},"tool_calls":[{"name":"agent_orchestration","args":{"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}]},"id":"call-0"}],"response_metadata":{"finish_reason":"tool_calls"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(10,'{"type":"tool","content":"Received.","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-1","tool_call_id":"call-0","name":"agent_orchestration","status":"success"}',NULL);
INSERT INTO "messages" VALUES(11,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\nYou are the leader. Hand out tasks in this format:\n```agent_orchestration\n{\"dispatches\": [{\"agent\": \"<name>\", \"task\": \"<text>\"}]}\n```\nEach task must name the subject of the user''s request, which follows.","id":"79710aae-e1d5-49e4-993a-a61911d06a28-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(12,'{"type":"human","content":"团队简报。总控智能体是 main-agent。子智能体及其职责:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\n你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。","id":"a4d2c308-e66d-4d79-960f-46b8ad60b464-briefing","additional_kwargs":{"kind":"briefing","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(13,'{"type":"human","content":"总控智能体给 researcher 派活, 内容为: Topic-one","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-dispatch-0","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(14,'{"type":"human","content":"总控智能体给 writer 派活, 内容为: Topic-two","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1-dispatch-1","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(15,'{"type":"human","content":"Job-failed","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(16,'{"type":"human","content":"总控智能体收到用户消息: Job-failed","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-request","additional_kwargs":{"kind":"request","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(17,'{"type":"human","content":"Topic-one","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(18,'{"type":"human","content":"Topic-two","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(19,'{"type":"ai","content":"","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-0","additional_kwargs":{},"tool_calls":[{"name":"agent_orchestration","args":{"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}]},"id":"call-0"}],"response_metadata":{"finish_reason":"tool_calls"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(20,'{"type":"tool","content":"Received.","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-1","tool_call_id":"call-0","name":"agent_orchestration","status":"success"}',NULL);
INSERT INTO "messages" VALUES(21,'{"type":"human","content":"Job-waiting","id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(22,'{"type":"human","content":"总控智能体收到用户消息: Job-waiting","id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1-request","additional_kwargs":{"kind":"request","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(23,'{"type":"ai","content":"Job-finished said-fd8fc002","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(24,'{"type":"human","content":"子智能体 researcher 完成 Topic-one 工作, 交付内容为: ","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2-result","additional_kwargs":{"kind":"result","sender":"researcher"}}',23);
INSERT INTO "messages" VALUES(25,'{"type":"ai","content":"Job-finished said-b08457be","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(26,'{"type":"human","content":"子智能体 writer 完成 Topic-two 工作, 交付内容为: ","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3-result","additional_kwargs":{"kind":"result","sender":"writer"}}',25);
INSERT INTO "messages" VALUES(27,'{"type":"ai","content":"","id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1-0","additional_kwargs":{},"tool_calls":[{"name":"agent_orchestration","args":{"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}]},"id":"call-0"}],"response_metadata":{"finish_reason":"tool_calls"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(28,'{"type":"tool","content":"Received.","id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1-1","tool_call_id":"call-0","name":"agent_orchestration","status":"success"}',NULL);
INSERT INTO "messages" VALUES(29,'{"type":"human","content":"Job-leader","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(30,'{"type":"human","content":"总控智能体收到用户消息: Job-leader","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-request","additional_kwargs":{"kind":"request","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(31,'{"type":"ai","content":"","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-0","additional_kwargs":{},"tool_calls":[{"name":"agent_orchestration","args":{"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}]},"id":"call-0"}],"response_metadata":{"finish_reason":"tool_calls"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(32,'{"type":"tool","content":"Received.","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-1","tool_call_id":"call-0","name":"agent_orchestration","status":"success"}',NULL);
INSERT INTO "messages" VALUES(33,'{"type":"human","content":"总控智能体给 researcher 派活, 内容为: Topic-one","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-dispatch-0","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(34,'{"type":"human","content":"总控智能体给 writer 派活, 内容为: Topic-two","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1-dispatch-1","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(35,'{"type":"human","content":"总控智能体给 researcher 派活, 内容为: Topic-one","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-dispatch-0","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(36,'{"type":"human","content":"总控智能体给 writer 派活, 内容为: Topic-two","id":"0200afb6-b15c-4909-974c-e2d153b4b284-1-dispatch-1","additional_kwargs":{"kind":"dispatch","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(37,'{"type":"human","content":"Topic-one","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(38,'{"type":"human","content":"Topic-one","id":"0200afb6-b15c-4909-974c-e2d153b4b284-2-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(39,'{"type":"human","content":"Topic-two","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(40,'{"type":"human","content":"Topic-two","id":"0200afb6-b15c-4909-974c-e2d153b4b284-3-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(41,'{"type":"human","content":"All tasks have finished, and their results are above. Hand out more only if something is missing. Otherwise answer the user now, in plain text.","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4-reminder","additional_kwargs":{"kind":"reminder","sender":"main-agent","hide_from_ui":true}}',NULL);
INSERT INTO "messages" VALUES(42,'{"type":"human","content":"What is your final answer, in plain sentences?","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4-message","additional_kwargs":{}}',NULL);
INSERT INTO "messages" VALUES(43,'{"type":"human","content":"总控智能体收到用户消息: What is your final answer, in plain sentences?","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4-request","additional_kwargs":{"kind":"request","sender":"main-agent"}}',NULL);
INSERT INTO "messages" VALUES(44,'{"type":"ai","content":"Job-failed said-fd8fc002","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(45,'{"type":"human","content":"子智能体 researcher 完成 Topic-one 工作, 交付内容为: ","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2-result","additional_kwargs":{"kind":"result","sender":"researcher"}}',44);
INSERT INTO "messages" VALUES(46,'{"type":"ai","content":"Job-leader said-fd8fc002","id":"0200afb6-b15c-4909-974c-e2d153b4b284-2-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(47,'{"type":"human","content":"子智能体 researcher 完成 Topic-one 工作, 交付内容为: ","id":"0200afb6-b15c-4909-974c-e2d153b4b284-2-result","additional_kwargs":{"kind":"result","sender":"researcher"}}',46);
INSERT INTO "messages" VALUES(48,'{"type":"ai","content":"Job-failed said-b08457be","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
INSERT INTO "messages" VALUES(49,'{"type":"human","content":"子智能体 writer 完成 Topic-two 工作, 交付内容为: ","id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3-result","additional_kwargs":{"kind":"result","sender":"writer"}}',48);
INSERT INTO "messages" VALUES(50,'{"type":"ai","content":"Job-finished said-f8900deb","id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4-0","additional_kwargs":{},"tool_calls":[],"response_metadata":{"finish_reason":"stop"},"usage_metadata":{"input_tokens":10,"output_tokens":5,"total_tokens":15}}',NULL);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
INSERT INTO "operation_outputs" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1',1,'11488d74-88c7-4b79-9bf4-480b521a6ce0-1','null',NULL,NULL,1798516741608,1798516741672,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1',1,'f6b9b591-cb73-4b1b-a817-89e01698b200-1','null',NULL,NULL,1798516741700,1798516741812,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1',2,'11488d74-88c7-4b79-9bf4-480b521a6ce0-2','null',NULL,NULL,1798516741704,1798516741814,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1',3,'11488d74-88c7-4b79-9bf4-480b521a6ce0-3','null',NULL,NULL,1798516741704,1798516741815,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138/1',1,'9748e620-8941-4ae8-a829-9e1cdcbe4138-1','null',NULL,NULL,1798516741708,1798516741815,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',1,'36bfea38-9a2a-4a18-ada2-19c5588aa263-1','null',NULL,NULL,1798516741757,1798516741868,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284/1',1,'0200afb6-b15c-4909-974c-e2d153b4b284-1','null',NULL,NULL,1798516741753,1798516741878,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6/1',1,'ed811197-2d27-4fbf-ba77-1660055e5ba6-1','null',NULL,NULL,1798516741842,1798516741960,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36/1',1,'3f3deb06-dbdc-4ee8-b112-b6added38f36-1','null',NULL,NULL,1798516741850,1798516741970,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36/1',2,'3f3deb06-dbdc-4ee8-b112-b6added38f36-2','null',NULL,NULL,1798516741850,1798516741973,'portable_json','muster',1798516741000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',4,'36bfea38-9a2a-4a18-ada2-19c5588aa263-3','null',NULL,NULL,1798516741941,1798516742007,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663/1',1,'f9918f20-a31d-47f3-a7ff-e5c9652c9663-1','null',NULL,NULL,1798516741891,1798516742035,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929/1',2,'fd9fd71f-b3f2-453d-a51a-3330a4fd1929-2','null',NULL,NULL,1798516741855,1798516742032,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('ad21916f-d237-47ef-9e48-6e977a681647/1',1,'ad21916f-d237-47ef-9e48-6e977a681647-1','null',NULL,NULL,1798516741892,1798516742032,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('ad21916f-d237-47ef-9e48-6e977a681647/1',2,'ad21916f-d237-47ef-9e48-6e977a681647-2','null',NULL,NULL,1798516741893,1798516742034,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',2,'DBOS.asyncio_wait','[1]',NULL,NULL,1798516741940,1798516742037,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36/1',3,'3f3deb06-dbdc-4ee8-b112-b6added38f36-3','null',NULL,NULL,1798516741996,1798516742048,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1',2,'f6b9b591-cb73-4b1b-a817-89e01698b200-2','null',NULL,NULL,1798516741892,1798516742054,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6/1',2,'ed811197-2d27-4fbf-ba77-1660055e5ba6-2','null',NULL,NULL,1798516741980,1798516742055,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284/1',2,'0200afb6-b15c-4909-974c-e2d153b4b284-2','null',NULL,NULL,1798516741946,1798516742056,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1',4,'11488d74-88c7-4b79-9bf4-480b521a6ce0-4','null',NULL,NULL,1798516741905,1798516742062,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1',3,'f6b9b591-cb73-4b1b-a817-89e01698b200-3','null',NULL,NULL,1798516741892,1798516742062,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929/1',1,'fd9fd71f-b3f2-453d-a51a-3330a4fd1929-1','null',NULL,NULL,1798516741855,1798516742032,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('ad21916f-d237-47ef-9e48-6e977a681647/1',3,'ad21916f-d237-47ef-9e48-6e977a681647-3','null',NULL,NULL,1798516742069,1798516742091,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663/1',2,'f9918f20-a31d-47f3-a7ff-e5c9652c9663-2','null',NULL,NULL,1798516742059,1798516742130,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929/1',3,'fd9fd71f-b3f2-453d-a51a-3330a4fd1929-3','null',NULL,NULL,1798516742124,1798516742167,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',6,'36bfea38-9a2a-4a18-ada2-19c5588aa263-4','null',NULL,NULL,1798516742077,1798516742180,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',5,'DBOS.asyncio_wait','[1]',NULL,NULL,1798516742075,1798516742190,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1',4,'f6b9b591-cb73-4b1b-a817-89e01698b200-4','null',NULL,NULL,1798516742113,1798516742203,'portable_json','muster',1798516742000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',3,'36bfea38-9a2a-4a18-ada2-19c5588aa263-2','null',NULL,NULL,1798516741941,1798516747810,'portable_json','muster',1798516747000);
INSERT INTO "operation_outputs" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1',7,'DBOS.asyncio_wait','[0]',NULL,NULL,1798516742193,1798516747814,'portable_json','muster',1798516747000);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
CREATE TABLE registrations (
	seq INTEGER NOT NULL,
	scope TEXT NOT NULL,
	name TEXT NOT NULL,
	entry TEXT NOT NULL,
	sealed BOOLEAN NOT NULL,
	CONSTRAINT pk_registrations PRIMARY KEY (seq)
);
CREATE TABLE run_events (
	run_id TEXT NOT NULL,
	id INTEGER NOT NULL,
	type TEXT NOT NULL,
	data TEXT NOT NULL,
	CONSTRAINT pk_run_events PRIMARY KEY (run_id, id)
);
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',1,'run.started','{"at":"2026-12-29T03:59:01.554925Z","type":"run.started","run_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0","message":"Job-finished","history":[],"team":null,"strategy":"leader","agent_names":["researcher","writer"],"main_agent_name":"main-agent","thread_ids":{"main-agent":"a66dc5af-110b-47ca-8f9b-23bca3ad8dad","researcher":"ac975abb-c85b-4c58-905f-2dba690a1cb0","writer":"77879549-cb9d-4fe3-89de-3a0cfb6521c1"},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',2,'turn.started','{"at":"2026-12-29T03:59:01.614039Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1","agent":"main-agent","attempt":1,"type":"turn.started","message":"Job-finished","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',1,'run.started','{"at":"2026-12-29T03:59:01.595902Z","type":"run.started","run_id":"f6b9b591-cb73-4b1b-a817-89e01698b200","message":"Job-failed","history":[],"team":null,"strategy":"leader","agent_names":["researcher","writer"],"main_agent_name":"main-agent","thread_ids":{"main-agent":"ceab7ae7-c3a6-418a-bbd0-43660cf89637","researcher":"1591f8a5-c515-4260-b5ca-85d172ec3887","writer":"7c10df4b-f520-4644-8382-50f6a6a821cd"},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138',1,'run.started','{"at":"2026-12-29T03:59:01.626411Z","type":"run.started","run_id":"9748e620-8941-4ae8-a829-9e1cdcbe4138","message":"Job-waiting","history":[],"team":null,"strategy":"leader","agent_names":["researcher","writer"],"main_agent_name":"main-agent","thread_ids":{"main-agent":"b40611e8-9de6-4c43-9f25-e2b269515dfb","researcher":"fb911cb5-8788-44ea-bb48-11b9010087bd","writer":"030669c0-5ff2-4570-a546-3c643cbc0477"},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":true,"options":{},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',3,'turn.finished','{"at":"2026-12-29T03:59:01.667545Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1","agent":"main-agent","attempt":1,"type":"turn.finished","text":"","value":null,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',1,'run.started','{"at":"2026-12-29T03:59:01.653079Z","type":"run.started","run_id":"0200afb6-b15c-4909-974c-e2d153b4b284","message":"Job-leader","history":[],"team":null,"strategy":"leader","agent_names":["researcher","writer"],"main_agent_name":"main-agent","thread_ids":{"main-agent":"aaa1fd81-6d3a-4209-be17-c2147db782aa","researcher":"1be97cc8-5c66-4198-9593-3d99a99f1a78","writer":"217177c7-3a23-48c5-b007-b82b18591206"},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',1,'run.started','{"at":"2026-12-29T03:59:01.679476Z","type":"run.started","run_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263","message":"Job-supervisor","history":[],"team":null,"strategy":"supervisor","agent_names":["supervisor","researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{"workers":[]},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',1,'run.started','{"at":"2026-12-29T03:59:01.690210Z","type":"run.started","run_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36","message":"Job-broadcast","history":[],"team":null,"strategy":"broadcast","agent_names":["researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{"rounds":2},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',4,'plan.proposed','{"at":"2026-12-29T03:59:01.703908Z","type":"plan.proposed","round":1,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"agents":["researcher","writer"],"waiting":false}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',1,'run.started','{"at":"2026-12-29T03:59:01.728441Z","type":"run.started","run_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6","message":"Job-sequential","history":[],"team":null,"strategy":"sequential","agent_names":["researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{"order":["writer","researcher","writer"]},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',2,'turn.started','{"at":"2026-12-29T03:59:01.737485Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1","agent":"main-agent","attempt":1,"type":"turn.started","message":"Job-failed","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',1,'run.started','{"at":"2026-12-29T03:59:01.747747Z","type":"run.started","run_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929","message":"Job-debate","history":[],"team":null,"strategy":"debate","agent_names":["researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{"rounds":2},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',5,'turn.started','{"at":"2026-12-29T03:59:01.739320Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2","agent":"researcher","attempt":1,"type":"turn.started","message":"Topic-one","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',6,'turn.started','{"at":"2026-12-29T03:59:01.750103Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3","agent":"writer","attempt":1,"type":"turn.started","message":"Topic-two","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138',2,'turn.started','{"at":"2026-12-29T03:59:01.751271Z","turn_id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1","agent":"main-agent","attempt":1,"type":"turn.started","message":"Job-waiting","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',1,'run.started','{"at":"2026-12-29T03:59:01.764072Z","type":"run.started","run_id":"ad21916f-d237-47ef-9e48-6e977a681647","message":"Job-consensus","history":[],"team":null,"strategy":"consensus","agent_names":["researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',1,'run.started','{"at":"2026-12-29T03:59:01.778395Z","type":"run.started","run_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663","message":"Job-relay","history":[],"team":null,"strategy":"relay","agent_names":["researcher","writer"],"main_agent_name":null,"thread_ids":{},"model":null,"specialist_model":null,"max_rounds":8,"budget":{"max_calls":null,"max_tokens":null,"max_cost":null,"max_seconds":null},"approve_plans":false,"options":{"rounds":2,"order":[]},"trace":{},"warnings":[]}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',7,'turn.delta','{"at":"2026-12-29T03:59:01.798924Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-finished said-fd8fc002"}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',8,'turn.delta','{"at":"2026-12-29T03:59:01.803143Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-finished said-b08457be"}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',3,'turn.finished','{"at":"2026-12-29T03:59:01.805120Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1","agent":"main-agent","attempt":1,"type":"turn.finished","text":"","value":null,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',9,'turn.finished','{"at":"2026-12-29T03:59:01.806358Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-finished said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',10,'turn.finished','{"at":"2026-12-29T03:59:01.811116Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-finished said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138',3,'turn.finished','{"at":"2026-12-29T03:59:01.811402Z","turn_id":"9748e620-8941-4ae8-a829-9e1cdcbe4138-1","agent":"main-agent","attempt":1,"type":"turn.finished","text":"","value":null,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',2,'turn.started','{"at":"2026-12-29T03:59:01.838299Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-1","agent":"main-agent","attempt":1,"type":"turn.started","message":"Job-leader","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',2,'turn.started','{"at":"2026-12-29T03:59:01.841093Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-1","agent":"supervisor","attempt":1,"type":"turn.started","message":"Job-supervisor\n\nSplit the request above into tasks for these workers:\n- researcher: Duties of researcher.\n- writer: Duties of writer.\n\nA task is given the results of the tasks whose ids it lists in depends_on. The others run at the same time. Each task''s agent is one of the workers listed; or leave agent out, and list required_capabilities. Use as few tasks as will do: one to three is usual.\n\nReply with JSON only, in this form:\n{\"tasks\": [{\"id\": \"t1\", \"description\": \"<what to do>\", \"agent\": \"<worker>\", \"depends_on\": []}]}","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',3,'turn.delta','{"at":"2026-12-29T03:59:01.858811Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-1","agent":"supervisor","attempt":1,"type":"turn.delta","text":"{\"tasks\": [{\"id\": \"a1\", \"description\": \"Topic-one\", \"agent\": \"researcher\", \"depends_on\": []}, {\"id\": \"a2\", \"description\": \"Topic-two\", \"agent\": \"researcher\", \"depends_on\": []}, {\"id\": \"b1\", \"description\": \"Sum up\", \"agent\": \"writer\", \"depends_on\": [\"a1\"]}, {\"id\": \"b2\", \"description\": \"Sum up\", \"agent\": \"writer\", \"depends_on\": [\"a2\"]}]}"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',4,'turn.finished','{"at":"2026-12-29T03:59:01.860248Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-1","agent":"supervisor","attempt":1,"type":"turn.finished","text":"{\"tasks\": [{\"id\": \"a1\", \"description\": \"Topic-one\", \"agent\": \"researcher\", \"depends_on\": []}, {\"id\": \"a2\", \"description\": \"Topic-two\", \"agent\": \"researcher\", \"depends_on\": []}, {\"id\": \"b1\", \"description\": \"Sum up\", \"agent\": \"writer\", \"depends_on\": [\"a1\"]}, {\"id\": \"b2\", \"description\": \"Sum up\", \"agent\": \"writer\", \"depends_on\": [\"a2\"]}]}","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',3,'turn.finished','{"at":"2026-12-29T03:59:01.876038Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-1","agent":"main-agent","attempt":1,"type":"turn.finished","text":"","value":null,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',4,'plan.proposed','{"at":"2026-12-29T03:59:01.890939Z","type":"plan.proposed","round":1,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"agents":["researcher","writer"],"waiting":false}');
INSERT INTO "run_events" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138',4,'plan.proposed','{"at":"2026-12-29T03:59:01.910825Z","type":"plan.proposed","round":1,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"agents":["researcher","writer"],"waiting":true}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',2,'turn.started','{"at":"2026-12-29T03:59:01.915048Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-1","agent":"writer","attempt":1,"type":"turn.started","message":"Job-sequential","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',2,'turn.started','{"at":"2026-12-29T03:59:01.918837Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-1","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-broadcast","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',3,'turn.started','{"at":"2026-12-29T03:59:01.919418Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-2","agent":"writer","attempt":1,"type":"turn.started","message":"Job-broadcast","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',3,'turn.delta','{"at":"2026-12-29T03:59:01.925685Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-1","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-sequential said-b08457be"}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',4,'turn.finished','{"at":"2026-12-29T03:59:01.926400Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-1","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-sequential said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',11,'turn.started','{"at":"2026-12-29T03:59:01.952182Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4","agent":"main-agent","attempt":1,"type":"turn.started","message":"What is your final answer, in plain sentences?","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',5,'turn.started','{"at":"2026-12-29T03:59:01.948891Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2","agent":"researcher","attempt":1,"type":"turn.started","message":"Topic-one","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',6,'turn.started','{"at":"2026-12-29T03:59:01.959069Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3","agent":"writer","attempt":1,"type":"turn.started","message":"Topic-two","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',5,'plan.proposed','{"at":"2026-12-29T03:59:01.940533Z","type":"plan.proposed","round":1,"dispatches":[{"agent":"researcher","task":"Topic-one","id":"a1"},{"agent":"researcher","task":"Topic-two","id":"a2"},{"agent":"writer","task":"Sum up","id":"b1","depends_on":["a1"]},{"agent":"writer","task":"Sum up","id":"b2","depends_on":["a2"]}],"agents":["researcher","writer"],"waiting":false}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',6,'turn.started','{"at":"2026-12-29T03:59:01.957093Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-2","agent":"researcher","attempt":1,"type":"turn.started","message":"Topic-one","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',7,'turn.started','{"at":"2026-12-29T03:59:01.957565Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-3","agent":"researcher","attempt":1,"type":"turn.started","message":"Topic-two","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',2,'turn.started','{"at":"2026-12-29T03:59:01.955624Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-1","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-debate","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',3,'turn.started','{"at":"2026-12-29T03:59:01.955801Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-2","agent":"writer","attempt":1,"type":"turn.started","message":"Job-debate","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',2,'turn.started','{"at":"2026-12-29T03:59:01.951765Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-1","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-consensus","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',3,'turn.started','{"at":"2026-12-29T03:59:01.952129Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-2","agent":"writer","attempt":1,"type":"turn.started","message":"Job-consensus","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',4,'turn.delta','{"at":"2026-12-29T03:59:01.934087Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-1","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-broadcast said-fd8fc002"}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',5,'turn.finished','{"at":"2026-12-29T03:59:01.934908Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-1","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-broadcast said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',6,'turn.delta','{"at":"2026-12-29T03:59:01.935753Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-2","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-broadcast said-b08457be"}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',7,'turn.finished','{"at":"2026-12-29T03:59:01.936193Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-2","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-broadcast said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',2,'turn.started','{"at":"2026-12-29T03:59:01.948257Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-1","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-relay\n\nThe current draft:\nJob-relay\n\nImprove this draft for the task above. Reply with the whole improved draft, and nothing else.","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',4,'plan.proposed','{"at":"2026-12-29T03:59:01.946057Z","type":"plan.proposed","round":1,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"agents":["researcher","writer"],"waiting":false}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',5,'turn.started','{"at":"2026-12-29T03:59:01.958827Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-2","agent":"researcher","attempt":1,"type":"turn.started","message":"Topic-one","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',6,'turn.started','{"at":"2026-12-29T03:59:01.958911Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-3","agent":"writer","attempt":1,"type":"turn.started","message":"Topic-two","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',8,'turn.delta','{"at":"2026-12-29T03:59:01.977446Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-3","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-supervisor said-98b86108"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',9,'turn.finished','{"at":"2026-12-29T03:59:01.978215Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-3","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-supervisor said-98b86108","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',4,'turn.delta','{"at":"2026-12-29T03:59:01.984859Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-1","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-debate said-fd8fc002"}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',5,'turn.finished','{"at":"2026-12-29T03:59:01.985498Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-1","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-debate said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',6,'turn.delta','{"at":"2026-12-29T03:59:01.986419Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-2","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-debate said-b08457be"}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',7,'turn.finished','{"at":"2026-12-29T03:59:01.986998Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-2","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-debate said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',4,'turn.delta','{"at":"2026-12-29T03:59:01.987394Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-1","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-consensus said-fd8fc002"}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',5,'turn.finished','{"at":"2026-12-29T03:59:01.987838Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-1","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-consensus said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',6,'turn.delta','{"at":"2026-12-29T03:59:01.988127Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-2","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-consensus said-b08457be"}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',7,'turn.finished','{"at":"2026-12-29T03:59:01.988458Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-2","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-consensus said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',8,'turn.started','{"at":"2026-12-29T03:59:02.000615Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-3","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-broadcast said-fd8fc002\n\nJob-broadcast said-b08457be","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',9,'turn.started','{"at":"2026-12-29T03:59:02.000851Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-4","agent":"writer","attempt":1,"type":"turn.started","message":"Job-broadcast said-fd8fc002\n\nJob-broadcast said-b08457be","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',5,'turn.started','{"at":"2026-12-29T03:59:01.999369Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-2","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-sequential\n\n[writer]: Job-sequential said-b08457be","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',3,'turn.delta','{"at":"2026-12-29T03:59:01.988690Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-1","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-relay said-fd8fc002"}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',4,'turn.finished','{"at":"2026-12-29T03:59:01.988975Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-1","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-relay said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',7,'turn.delta','{"at":"2026-12-29T03:59:02.029416Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-2","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-leader said-fd8fc002"}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',10,'turn.delta','{"at":"2026-12-29T03:59:02.033277Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-3","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-broadcast said-78daafd1"}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',11,'turn.finished','{"at":"2026-12-29T03:59:02.033822Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-3","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-broadcast said-78daafd1","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',7,'turn.delta','{"at":"2026-12-29T03:59:02.028855Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-failed said-fd8fc002"}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',12,'turn.delta','{"at":"2026-12-29T03:59:02.045749Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4","agent":"main-agent","attempt":1,"type":"turn.delta","text":"Job-finished said-f8900deb"}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',8,'turn.delta','{"at":"2026-12-29T03:59:02.039859Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-failed said-b08457be"}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',9,'turn.finished','{"at":"2026-12-29T03:59:02.046668Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-failed said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36',12,'turn.delta','{"at":"2026-12-29T03:59:02.034817Z","turn_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36-4","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',6,'turn.delta','{"at":"2026-12-29T03:59:02.034969Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-2","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-sequential said-b63fec42"}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',7,'turn.finished','{"at":"2026-12-29T03:59:02.035387Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-2","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-sequential said-b63fec42","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',8,'turn.delta','{"at":"2026-12-29T03:59:02.040403Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-3","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284',9,'turn.finished','{"at":"2026-12-29T03:59:02.046958Z","turn_id":"0200afb6-b15c-4909-974c-e2d153b4b284-2","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-leader said-fd8fc002","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',13,'turn.finished','{"at":"2026-12-29T03:59:02.054136Z","turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4","agent":"main-agent","attempt":1,"type":"turn.finished","text":"Job-finished said-f8900deb","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',10,'turn.finished','{"at":"2026-12-29T03:59:02.050109Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-failed said-b08457be","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',8,'turn.started','{"at":"2026-12-29T03:59:02.072284Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-3","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-consensus\n\n[researcher]: Job-consensus said-fd8fc002\n\n[writer]: Job-consensus said-b08457be\n\nEach proposal above begins with its author''s name. Vote for the best one: researcher or writer. Your whole reply must be vote:<agent_name>, with that name filled in. Begin it with \"vote:\".","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',9,'turn.delta','{"at":"2026-12-29T03:59:02.086443Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-3","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-consensus said-78daafd1"}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',10,'turn.finished','{"at":"2026-12-29T03:59:02.087249Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-3","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-consensus said-78daafd1","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',5,'turn.started','{"at":"2026-12-29T03:59:02.102733Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-2","agent":"writer","attempt":1,"type":"turn.started","message":"Job-relay\n\nThe current draft:\nJob-relay said-fd8fc002\n\nImprove this draft for the task above. Reply with the whole improved draft, and nothing else.","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0',14,'run.finished','{"status":"succeeded","stop_reason":"answered","final":"Job-finished said-f8900deb","error":null,"detail":null,"warnings":[],"run_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0","strategy":"leader","thread_ids":{"main-agent":"a66dc5af-110b-47ca-8f9b-23bca3ad8dad","researcher":"ac975abb-c85b-4c58-905f-2dba690a1cb0","writer":"77879549-cb9d-4fe3-89de-3a0cfb6521c1"},"usage":{"total":{"prompt_tokens":40,"completion_tokens":20,"total_tokens":60},"agents":{"main-agent":{"prompt_tokens":20,"completion_tokens":10,"total_tokens":30},"researcher":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15},"writer":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15}},"cache_hits":0,"cost":0.0,"estimated":false},"turns":[{"turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-1","agent":"main-agent","attempt":1,"status":"succeeded","leads":true,"message":"Job-finished","text":"","partial":false,"truncated":false,"question":false,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-2","agent":"researcher","attempt":1,"status":"succeeded","leads":false,"message":"Topic-one","text":"Job-finished said-fd8fc002","partial":false,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-3","agent":"writer","attempt":1,"status":"succeeded","leads":false,"message":"Topic-two","text":"Job-finished said-b08457be","partial":false,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0-4","agent":"main-agent","attempt":1,"status":"succeeded","leads":true,"message":"What is your final answer, in plain sentences?","text":"Job-finished said-f8900deb","partial":false,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}],"plan":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"round":1,"created_at":"2026-12-29T03:59:01.554925Z","ended_at":"2026-12-29T03:59:02.103885Z","at":"2026-12-29T03:59:02.104220Z","type":"run.finished"}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',6,'turn.delta','{"at":"2026-12-29T03:59:02.110132Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-2","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-relay said-0d19c9d9"}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',7,'turn.finished','{"at":"2026-12-29T03:59:02.110788Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-2","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-relay said-0d19c9d9","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',11,'turn.started','{"at":"2026-12-29T03:59:02.117790Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-4","agent":"writer","attempt":1,"type":"turn.started","message":"Job-consensus\n\n[researcher]: Job-consensus said-fd8fc002\n\n[writer]: Job-consensus said-b08457be\n\nEach proposal above begins with its author''s name. Vote for the best one: researcher or writer. Your whole reply must be vote:<agent_name>, with that name filled in. Begin it with \"vote:\".","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',8,'turn.started','{"at":"2026-12-29T03:59:02.127346Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-3","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-debate","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',8,'turn.started','{"at":"2026-12-29T03:59:02.135434Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-3","agent":"writer","attempt":1,"type":"turn.started","message":"Job-sequential\n\n[writer]: Job-sequential said-b08457be\n\n[researcher]: Job-sequential said-b63fec42","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ad21916f-d237-47ef-9e48-6e977a681647',12,'turn.delta','{"at":"2026-12-29T03:59:02.130020Z","turn_id":"ad21916f-d237-47ef-9e48-6e977a681647-4","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',9,'turn.delta','{"at":"2026-12-29T03:59:02.148714Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-3","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-debate said-78daafd1"}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',10,'turn.finished','{"at":"2026-12-29T03:59:02.149302Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-3","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-debate said-78daafd1","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',11,'turn.started','{"at":"2026-12-29T03:59:02.149898Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-4","agent":"writer","attempt":1,"type":"turn.started","message":"Job-debate","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',10,'turn.started','{"at":"2026-12-29T03:59:02.149827Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-4","agent":"writer","attempt":1,"type":"turn.started","message":"Sum up","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',8,'turn.started','{"at":"2026-12-29T03:59:02.152151Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-3","agent":"researcher","attempt":1,"type":"turn.started","message":"Job-relay\n\nThe current draft:\nJob-relay said-0d19c9d9\n\nImprove this draft for the task above. Reply with the whole improved draft, and nothing else.","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',11,'turn.started','{"at":"2026-12-29T03:59:02.140198Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-4","agent":"main-agent","attempt":1,"type":"turn.started","message":"What is your final answer, in plain sentences?","leads":true,"stop_reason":null}');
INSERT INTO "run_events" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6',9,'turn.delta','{"at":"2026-12-29T03:59:02.163329Z","turn_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6-3","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',11,'turn.delta','{"at":"2026-12-29T03:59:02.172971Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-4","agent":"writer","attempt":1,"type":"turn.delta","text":"Job-supervisor said-2df1ec4f"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',12,'turn.finished','{"at":"2026-12-29T03:59:02.173607Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-4","agent":"writer","attempt":1,"type":"turn.finished","text":"Job-supervisor said-2df1ec4f","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929',12,'turn.delta','{"at":"2026-12-29T03:59:02.172780Z","turn_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929-4","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663',9,'turn.delta','{"at":"2026-12-29T03:59:02.176770Z","turn_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663-3","agent":"researcher","attempt":1,"type":"turn.delta","text":"Lost"}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',12,'turn.failed','{"at":"2026-12-29T03:59:02.201126Z","turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-4","agent":"main-agent","attempt":1,"type":"turn.failed","error":"upstream error","detail":"Model ''deepseek-chat'' answered HTTP 400: No.","text":"","usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200',13,'run.finished','{"status":"failed","stop_reason":null,"final":null,"error":"upstream error","detail":"Model ''deepseek-chat'' answered HTTP 400: No.","warnings":[],"run_id":"f6b9b591-cb73-4b1b-a817-89e01698b200","strategy":"leader","thread_ids":{"main-agent":"ceab7ae7-c3a6-418a-bbd0-43660cf89637","researcher":"1591f8a5-c515-4260-b5ca-85d172ec3887","writer":"7c10df4b-f520-4644-8382-50f6a6a821cd"},"usage":{"total":{"prompt_tokens":30,"completion_tokens":15,"total_tokens":45},"agents":{"main-agent":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15},"researcher":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15},"writer":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15}},"cache_hits":0,"cost":0.0,"estimated":false},"turns":[{"turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-1","agent":"main-agent","attempt":1,"status":"succeeded","leads":true,"message":"Job-failed","text":"","partial":false,"truncated":false,"question":false,"dispatches":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-2","agent":"researcher","attempt":1,"status":"succeeded","leads":false,"message":"Topic-one","text":"Job-failed said-fd8fc002","partial":false,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-3","agent":"writer","attempt":1,"status":"succeeded","leads":false,"message":"Topic-two","text":"Job-failed said-b08457be","partial":false,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":null,"detail":null,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}},{"turn_id":"f6b9b591-cb73-4b1b-a817-89e01698b200-4","agent":"main-agent","attempt":1,"status":"failed","leads":true,"message":"What is your final answer, in plain sentences?","text":"","partial":true,"truncated":false,"question":false,"dispatches":[],"tool_calls":[],"error":"upstream error","detail":"Model ''deepseek-chat'' answered HTTP 400: No.","usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0,"cached_tokens":0,"cost":0.0,"estimated":false}}],"plan":[{"agent":"researcher","task":"Topic-one"},{"agent":"writer","task":"Topic-two"}],"round":1,"created_at":"2026-12-29T03:59:01.595902Z","ended_at":"2026-12-29T03:59:02.206252Z","at":"2026-12-29T03:59:02.206542Z","type":"run.finished"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',13,'turn.delta','{"at":"2026-12-29T03:59:07.806032Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-2","agent":"researcher","attempt":1,"type":"turn.delta","text":"Job-supervisor said-43c6f1b4"}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',14,'turn.finished','{"at":"2026-12-29T03:59:07.806892Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-2","agent":"researcher","attempt":1,"type":"turn.finished","text":"Job-supervisor said-43c6f1b4","value":null,"dispatches":[],"truncated":false,"question":false,"cached":false,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15,"cached_tokens":0,"cost":0.0,"estimated":false}}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',15,'turn.started','{"at":"2026-12-29T03:59:07.821150Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-5","agent":"writer","attempt":1,"type":"turn.started","message":"Sum up","leads":false,"stop_reason":null}');
INSERT INTO "run_events" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263',16,'turn.delta','{"at":"2026-12-29T03:59:07.825641Z","turn_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263-5","agent":"writer","attempt":1,"type":"turn.delta","text":"Lost"}');
CREATE TABLE runs (
	seq INTEGER NOT NULL,
	id TEXT NOT NULL,
	owner TEXT NOT NULL,
	status TEXT NOT NULL,
	durable BOOLEAN NOT NULL,
	leg INTEGER NOT NULL,
	attempt INTEGER NOT NULL,
	last_event INTEGER NOT NULL,
	summary JSON NOT NULL,
	idempotency_key TEXT,
	fingerprint TEXT,
	upstream_token TEXT,
	seen_at DOUBLE NOT NULL,
	ended_at DOUBLE,
	CONSTRAINT pk_runs PRIMARY KEY (seq)
);
INSERT INTO "runs" VALUES(1,'11488d74-88c7-4b79-9bf4-480b521a6ce0','token:ada','succeeded',1,1,1,14,'{"message":"Job-finished","created_at":"2026-12-29T03:59:01.554925+00:00","strategy":"leader","team":null,"thread_ids":{"main-agent":"a66dc5af-110b-47ca-8f9b-23bca3ad8dad","researcher":"ac975abb-c85b-4c58-905f-2dba690a1cb0","writer":"77879549-cb9d-4fe3-89de-3a0cfb6521c1"},"stop_reason":"answered","ended_at":"2026-12-29T03:59:02.103885Z"}',NULL,NULL,NULL,1.7985167416039142609e+09,1.79851674210430216788e+09);
INSERT INTO "runs" VALUES(2,'f6b9b591-cb73-4b1b-a817-89e01698b200','token:ada','failed',1,1,1,13,'{"message":"Job-failed","created_at":"2026-12-29T03:59:01.595902+00:00","strategy":"leader","team":null,"thread_ids":{"main-agent":"ceab7ae7-c3a6-418a-bbd0-43660cf89637","researcher":"1591f8a5-c515-4260-b5ca-85d172ec3887","writer":"7c10df4b-f520-4644-8382-50f6a6a821cd"},"stop_reason":null,"ended_at":"2026-12-29T03:59:02.206252Z"}',NULL,NULL,NULL,1.79851674169339680671e+09,1.79851674220662236208e+09);
INSERT INTO "runs" VALUES(3,'9748e620-8941-4ae8-a829-9e1cdcbe4138','token:ada','waiting',1,1,1,4,'{"message":"Job-waiting","created_at":"2026-12-29T03:59:01.626411+00:00","strategy":"leader","team":null,"thread_ids":{"main-agent":"b40611e8-9de6-4c43-9f25-e2b269515dfb","researcher":"fb911cb5-8788-44ea-bb48-11b9010087bd","writer":"030669c0-5ff2-4570-a546-3c643cbc0477"}}',NULL,NULL,NULL,1.79851674170546722408e+09,NULL);
INSERT INTO "runs" VALUES(4,'0200afb6-b15c-4909-974c-e2d153b4b284','token:ada','running',1,1,1,9,'{"message":"Job-leader","created_at":"2026-12-29T03:59:01.653079+00:00","strategy":"leader","team":null,"thread_ids":{"main-agent":"aaa1fd81-6d3a-4209-be17-c2147db782aa","researcher":"1be97cc8-5c66-4198-9593-3d99a99f1a78","writer":"217177c7-3a23-48c5-b007-b82b18591206"}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(5,'36bfea38-9a2a-4a18-ada2-19c5588aa263','token:ada','running',1,1,1,16,'{"message":"Job-supervisor","created_at":"2026-12-29T03:59:01.679476+00:00","strategy":"supervisor","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(6,'3f3deb06-dbdc-4ee8-b112-b6added38f36','token:ada','running',1,1,1,12,'{"message":"Job-broadcast","created_at":"2026-12-29T03:59:01.690210+00:00","strategy":"broadcast","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(7,'ed811197-2d27-4fbf-ba77-1660055e5ba6','token:ada','running',1,1,1,9,'{"message":"Job-sequential","created_at":"2026-12-29T03:59:01.728441+00:00","strategy":"sequential","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(8,'fd9fd71f-b3f2-453d-a51a-3330a4fd1929','token:ada','running',1,1,1,12,'{"message":"Job-debate","created_at":"2026-12-29T03:59:01.747747+00:00","strategy":"debate","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(9,'ad21916f-d237-47ef-9e48-6e977a681647','token:ada','running',1,1,1,12,'{"message":"Job-consensus","created_at":"2026-12-29T03:59:01.764072+00:00","strategy":"consensus","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
INSERT INTO "runs" VALUES(10,'f9918f20-a31d-47f3-a7ff-e5c9652c9663','token:ada','running',1,1,1,9,'{"message":"Job-relay","created_at":"2026-12-29T03:59:01.778395+00:00","strategy":"relay","team":null,"thread_ids":{}}',NULL,NULL,NULL,1.79851675035024070742e+09,NULL);
CREATE TABLE secrets (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	CONSTRAINT pk_secrets PRIMARY KEY (name)
);
CREATE TABLE sessions (
	scope TEXT NOT NULL,
	owner TEXT NOT NULL,
	id TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	last_active DOUBLE NOT NULL,
	CONSTRAINT pk_sessions PRIMARY KEY (scope)
);
CREATE TABLE spending (
	owner TEXT NOT NULL,
	day TEXT NOT NULL,
	model TEXT NOT NULL,
	calls BIGINT NOT NULL,
	prompt_tokens BIGINT NOT NULL,
	completion_tokens BIGINT NOT NULL,
	cached_tokens BIGINT NOT NULL,
	total_tokens BIGINT NOT NULL,
	cost DOUBLE NOT NULL,
	CONSTRAINT pk_spending PRIMARY KEY (owner, day, model)
);
INSERT INTO "spending" VALUES('token:ada','2026-12-29','deepseek-chat',27,270,135,0,405,0.0);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE tallies (
	scope TEXT NOT NULL,
	agent TEXT NOT NULL,
	ok BIGINT NOT NULL,
	errors BIGINT NOT NULL,
	timeouts BIGINT NOT NULL,
	prompt_tokens BIGINT NOT NULL,
	completion_tokens BIGINT NOT NULL,
	total_tokens BIGINT NOT NULL,
	cache_hits BIGINT NOT NULL,
	total_ms DOUBLE NOT NULL,
	CONSTRAINT pk_tallies PRIMARY KEY (scope, agent)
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
INSERT INTO "thread_messages" VALUES(1,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','4fcd674d-9e56-4c02-a91e-5f0b3a2f4cdb-briefing',1);
INSERT INTO "thread_messages" VALUES(2,'ac975abb-c85b-4c58-905f-2dba690a1cb0','7c0ffae9-c499-4078-9283-8829dffcf114-briefing',2);
INSERT INTO "thread_messages" VALUES(3,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','7c0ffae9-c499-4078-9283-8829dffcf114-briefing',2);
INSERT INTO "thread_messages" VALUES(4,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','47b96eac-6cbf-4bcd-baa9-1b4ac30f6103-briefing',3);
INSERT INTO "thread_messages" VALUES(5,'1591f8a5-c515-4260-b5ca-85d172ec3887','2e3bfec5-758a-4f4b-ac86-b0b1205f7da1-briefing',4);
INSERT INTO "thread_messages" VALUES(6,'7c10df4b-f520-4644-8382-50f6a6a821cd','2e3bfec5-758a-4f4b-ac86-b0b1205f7da1-briefing',4);
INSERT INTO "thread_messages" VALUES(7,'b40611e8-9de6-4c43-9f25-e2b269515dfb','af7539bf-82f0-4a88-aa4c-3ba76a23ec6b-briefing',5);
INSERT INTO "thread_messages" VALUES(8,'fb911cb5-8788-44ea-bb48-11b9010087bd','89f00525-cf78-45b1-8a84-c278d4b56ff0-briefing',6);
INSERT INTO "thread_messages" VALUES(9,'030669c0-5ff2-4570-a546-3c643cbc0477','89f00525-cf78-45b1-8a84-c278d4b56ff0-briefing',6);
INSERT INTO "thread_messages" VALUES(10,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-message',7);
INSERT INTO "thread_messages" VALUES(11,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-request',8);
INSERT INTO "thread_messages" VALUES(12,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-request',8);
INSERT INTO "thread_messages" VALUES(13,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-0',9);
INSERT INTO "thread_messages" VALUES(14,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-1',10);
INSERT INTO "thread_messages" VALUES(15,'aaa1fd81-6d3a-4209-be17-c2147db782aa','79710aae-e1d5-49e4-993a-a61911d06a28-briefing',11);
INSERT INTO "thread_messages" VALUES(16,'1be97cc8-5c66-4198-9593-3d99a99f1a78','a4d2c308-e66d-4d79-960f-46b8ad60b464-briefing',12);
INSERT INTO "thread_messages" VALUES(17,'217177c7-3a23-48c5-b007-b82b18591206','a4d2c308-e66d-4d79-960f-46b8ad60b464-briefing',12);
INSERT INTO "thread_messages" VALUES(18,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-dispatch-0',13);
INSERT INTO "thread_messages" VALUES(19,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-1-dispatch-1',14);
INSERT INTO "thread_messages" VALUES(20,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','f6b9b591-cb73-4b1b-a817-89e01698b200-1-message',15);
INSERT INTO "thread_messages" VALUES(21,'1591f8a5-c515-4260-b5ca-85d172ec3887','f6b9b591-cb73-4b1b-a817-89e01698b200-1-request',16);
INSERT INTO "thread_messages" VALUES(22,'7c10df4b-f520-4644-8382-50f6a6a821cd','f6b9b591-cb73-4b1b-a817-89e01698b200-1-request',16);
INSERT INTO "thread_messages" VALUES(23,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-2-message',17);
INSERT INTO "thread_messages" VALUES(24,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-3-message',18);
INSERT INTO "thread_messages" VALUES(25,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','f6b9b591-cb73-4b1b-a817-89e01698b200-1-0',19);
INSERT INTO "thread_messages" VALUES(26,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','f6b9b591-cb73-4b1b-a817-89e01698b200-1-1',20);
INSERT INTO "thread_messages" VALUES(27,'b40611e8-9de6-4c43-9f25-e2b269515dfb','9748e620-8941-4ae8-a829-9e1cdcbe4138-1-message',21);
INSERT INTO "thread_messages" VALUES(28,'fb911cb5-8788-44ea-bb48-11b9010087bd','9748e620-8941-4ae8-a829-9e1cdcbe4138-1-request',22);
INSERT INTO "thread_messages" VALUES(29,'030669c0-5ff2-4570-a546-3c643cbc0477','9748e620-8941-4ae8-a829-9e1cdcbe4138-1-request',22);
INSERT INTO "thread_messages" VALUES(30,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-2-0',23);
INSERT INTO "thread_messages" VALUES(31,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-2-result',24);
INSERT INTO "thread_messages" VALUES(32,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-3-0',25);
INSERT INTO "thread_messages" VALUES(33,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-2-result',24);
INSERT INTO "thread_messages" VALUES(34,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-3-result',26);
INSERT INTO "thread_messages" VALUES(35,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-3-result',26);
INSERT INTO "thread_messages" VALUES(36,'b40611e8-9de6-4c43-9f25-e2b269515dfb','9748e620-8941-4ae8-a829-9e1cdcbe4138-1-0',27);
INSERT INTO "thread_messages" VALUES(37,'b40611e8-9de6-4c43-9f25-e2b269515dfb','9748e620-8941-4ae8-a829-9e1cdcbe4138-1-1',28);
INSERT INTO "thread_messages" VALUES(38,'aaa1fd81-6d3a-4209-be17-c2147db782aa','0200afb6-b15c-4909-974c-e2d153b4b284-1-message',29);
INSERT INTO "thread_messages" VALUES(39,'1be97cc8-5c66-4198-9593-3d99a99f1a78','0200afb6-b15c-4909-974c-e2d153b4b284-1-request',30);
INSERT INTO "thread_messages" VALUES(40,'217177c7-3a23-48c5-b007-b82b18591206','0200afb6-b15c-4909-974c-e2d153b4b284-1-request',30);
INSERT INTO "thread_messages" VALUES(41,'aaa1fd81-6d3a-4209-be17-c2147db782aa','0200afb6-b15c-4909-974c-e2d153b4b284-1-0',31);
INSERT INTO "thread_messages" VALUES(42,'aaa1fd81-6d3a-4209-be17-c2147db782aa','0200afb6-b15c-4909-974c-e2d153b4b284-1-1',32);
INSERT INTO "thread_messages" VALUES(43,'7c10df4b-f520-4644-8382-50f6a6a821cd','f6b9b591-cb73-4b1b-a817-89e01698b200-1-dispatch-0',33);
INSERT INTO "thread_messages" VALUES(44,'1591f8a5-c515-4260-b5ca-85d172ec3887','f6b9b591-cb73-4b1b-a817-89e01698b200-1-dispatch-1',34);
INSERT INTO "thread_messages" VALUES(45,'217177c7-3a23-48c5-b007-b82b18591206','0200afb6-b15c-4909-974c-e2d153b4b284-1-dispatch-0',35);
INSERT INTO "thread_messages" VALUES(46,'1be97cc8-5c66-4198-9593-3d99a99f1a78','0200afb6-b15c-4909-974c-e2d153b4b284-1-dispatch-1',36);
INSERT INTO "thread_messages" VALUES(47,'1591f8a5-c515-4260-b5ca-85d172ec3887','f6b9b591-cb73-4b1b-a817-89e01698b200-2-message',37);
INSERT INTO "thread_messages" VALUES(48,'1be97cc8-5c66-4198-9593-3d99a99f1a78','0200afb6-b15c-4909-974c-e2d153b4b284-2-message',38);
INSERT INTO "thread_messages" VALUES(49,'7c10df4b-f520-4644-8382-50f6a6a821cd','f6b9b591-cb73-4b1b-a817-89e01698b200-3-message',39);
INSERT INTO "thread_messages" VALUES(50,'217177c7-3a23-48c5-b007-b82b18591206','0200afb6-b15c-4909-974c-e2d153b4b284-3-message',40);
INSERT INTO "thread_messages" VALUES(51,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-4-reminder',41);
INSERT INTO "thread_messages" VALUES(52,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-4-message',42);
INSERT INTO "thread_messages" VALUES(53,'ac975abb-c85b-4c58-905f-2dba690a1cb0','11488d74-88c7-4b79-9bf4-480b521a6ce0-4-request',43);
INSERT INTO "thread_messages" VALUES(54,'77879549-cb9d-4fe3-89de-3a0cfb6521c1','11488d74-88c7-4b79-9bf4-480b521a6ce0-4-request',43);
INSERT INTO "thread_messages" VALUES(55,'1591f8a5-c515-4260-b5ca-85d172ec3887','f6b9b591-cb73-4b1b-a817-89e01698b200-2-0',44);
INSERT INTO "thread_messages" VALUES(56,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','f6b9b591-cb73-4b1b-a817-89e01698b200-2-result',45);
INSERT INTO "thread_messages" VALUES(57,'1be97cc8-5c66-4198-9593-3d99a99f1a78','0200afb6-b15c-4909-974c-e2d153b4b284-2-0',46);
INSERT INTO "thread_messages" VALUES(58,'aaa1fd81-6d3a-4209-be17-c2147db782aa','0200afb6-b15c-4909-974c-e2d153b4b284-2-result',47);
INSERT INTO "thread_messages" VALUES(59,'7c10df4b-f520-4644-8382-50f6a6a821cd','f6b9b591-cb73-4b1b-a817-89e01698b200-3-0',48);
INSERT INTO "thread_messages" VALUES(60,'7c10df4b-f520-4644-8382-50f6a6a821cd','f6b9b591-cb73-4b1b-a817-89e01698b200-2-result',45);
INSERT INTO "thread_messages" VALUES(61,'ceab7ae7-c3a6-418a-bbd0-43660cf89637','f6b9b591-cb73-4b1b-a817-89e01698b200-3-result',49);
INSERT INTO "thread_messages" VALUES(62,'1591f8a5-c515-4260-b5ca-85d172ec3887','f6b9b591-cb73-4b1b-a817-89e01698b200-3-result',49);
INSERT INTO "thread_messages" VALUES(63,'a66dc5af-110b-47ca-8f9b-23bca3ad8dad','11488d74-88c7-4b79-9bf4-480b521a6ce0-4-0',50);
CREATE TABLE threads (
	id TEXT NOT NULL,
	owner TEXT NOT NULL,
	metadata JSON NOT NULL,
	created_at DOUBLE NOT NULL,
	updated_at DOUBLE NOT NULL,
	CONSTRAINT pk_threads PRIMARY KEY (id)
);
INSERT INTO "threads" VALUES('a66dc5af-110b-47ca-8f9b-23bca3ad8dad','token:ada','{"team_id":"c31eaf73-a1da-4573-ac9c-402ae95c070a","agent_name":"main-agent","team_role":"leader"}',1.79851674156686186793e+09,1.79851674205126905439e+09);
INSERT INTO "threads" VALUES('ac975abb-c85b-4c58-905f-2dba690a1cb0','token:ada','{"team_id":"c31eaf73-a1da-4573-ac9c-402ae95c070a","agent_name":"researcher","team_role":"specialist"}',1.79851674156686186793e+09,1.79851674204168224336e+09);
INSERT INTO "threads" VALUES('77879549-cb9d-4fe3-89de-3a0cfb6521c1','token:ada','{"team_id":"c31eaf73-a1da-4573-ac9c-402ae95c070a","agent_name":"writer","team_role":"specialist"}',1.79851674156686186793e+09,1.79851674204168224336e+09);
INSERT INTO "threads" VALUES('ceab7ae7-c3a6-418a-bbd0-43660cf89637','token:ada','{"team_id":"9c81fa01-0524-4df6-86c9-b427d0af615b","agent_name":"main-agent","team_role":"leader"}',1.79851674160207533831e+09,1.79851674219938373559e+09);
INSERT INTO "threads" VALUES('1591f8a5-c515-4260-b5ca-85d172ec3887','token:ada','{"team_id":"9c81fa01-0524-4df6-86c9-b427d0af615b","agent_name":"researcher","team_role":"specialist"}',1.79851674160207533831e+09,1.79851674204832744597e+09);
INSERT INTO "threads" VALUES('7c10df4b-f520-4644-8382-50f6a6a821cd','token:ada','{"team_id":"9c81fa01-0524-4df6-86c9-b427d0af615b","agent_name":"writer","team_role":"specialist"}',1.79851674160207533831e+09,1.79851674204832744597e+09);
INSERT INTO "threads" VALUES('b40611e8-9de6-4c43-9f25-e2b269515dfb','token:ada','{"team_id":"22f2f100-2232-4960-8fe5-1187c97bbc64","agent_name":"main-agent","team_role":"leader"}',1.79851674163110136989e+09,1.79851674180861330031e+09);
INSERT INTO "threads" VALUES('fb911cb5-8788-44ea-bb48-11b9010087bd','token:ada','{"team_id":"22f2f100-2232-4960-8fe5-1187c97bbc64","agent_name":"researcher","team_role":"specialist"}',1.79851674163110136989e+09,1.79851674179739665984e+09);
INSERT INTO "threads" VALUES('030669c0-5ff2-4570-a546-3c643cbc0477','token:ada','{"team_id":"22f2f100-2232-4960-8fe5-1187c97bbc64","agent_name":"writer","team_role":"specialist"}',1.79851674163110136989e+09,1.79851674179739665984e+09);
INSERT INTO "threads" VALUES('aaa1fd81-6d3a-4209-be17-c2147db782aa','token:ada','{"team_id":"6587a105-8083-44ff-8dea-9c2c9ae349b1","agent_name":"main-agent","team_role":"leader"}',1.7985167416579074859e+09,1.79851674204337859158e+09);
INSERT INTO "threads" VALUES('1be97cc8-5c66-4198-9593-3d99a99f1a78','token:ada','{"team_id":"6587a105-8083-44ff-8dea-9c2c9ae349b1","agent_name":"researcher","team_role":"specialist"}',1.7985167416579074859e+09,1.79851674204337859158e+09);
INSERT INTO "threads" VALUES('217177c7-3a23-48c5-b007-b82b18591206','token:ada','{"team_id":"6587a105-8083-44ff-8dea-9c2c9ae349b1","agent_name":"writer","team_role":"specialist"}',1.7985167416579074859e+09,1.79851674204337859158e+09);
CREATE TABLE tokens (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	role TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	CONSTRAINT pk_tokens PRIMARY KEY (id)
);
CREATE TABLE traces (
	seq INTEGER NOT NULL,
	id TEXT NOT NULL,
	owner TEXT NOT NULL,
	scope TEXT NOT NULL,
	seen_at DOUBLE NOT NULL,
	summary JSON NOT NULL,
	details TEXT NOT NULL,
	CONSTRAINT pk_traces PRIMARY KEY (seq)
);
INSERT INTO "traces" VALUES(1,'11488d74-88c7-4b79-9bf4-480b521a6ce0','token:ada','token:ada',1.79851674211548185353e+09,'{"run_id":"11488d74-88c7-4b79-9bf4-480b521a6ce0","strategy":"leader","status":"ok","prompt":"Job-finished","session_id":null,"started_at":"2026-12-29T03:59:01.554+00:00","finished_at":"2026-12-29T03:59:02.115+00:00","spans":4,"span_errors":0,"tasks":2,"error":null,"durable":true}','{"span_list":[{"agent":"main-agent","status":"ok","duration_ms":53.5,"kind":"agent","at":"2026-12-29T03:59:01.667+00:00"},{"agent":"researcher","status":"ok","duration_ms":67.0,"kind":"agent","at":"2026-12-29T03:59:01.806+00:00"},{"agent":"writer","status":"ok","duration_ms":61.0,"kind":"agent","at":"2026-12-29T03:59:01.811+00:00"},{"agent":"main-agent","status":"ok","duration_ms":102.0,"kind":"agent","at":"2026-12-29T03:59:02.054+00:00"}],"task_list":[{"name":"round 1","kind":"task","status":"ok","agent":"researcher"},{"name":"round 1","kind":"task","status":"ok","agent":"writer"}]}');
INSERT INTO "traces" VALUES(2,'f6b9b591-cb73-4b1b-a817-89e01698b200','token:ada','token:ada',1.79851674220780420303e+09,'{"run_id":"f6b9b591-cb73-4b1b-a817-89e01698b200","strategy":"leader","status":"error","prompt":"Job-failed","session_id":null,"started_at":"2026-12-29T03:59:01.595+00:00","finished_at":"2026-12-29T03:59:02.207+00:00","spans":4,"span_errors":1,"tasks":2,"error":"Model ''deepseek-chat'' answered HTTP 400: No.","durable":true}','{"span_list":[{"agent":"main-agent","status":"ok","duration_ms":67.6,"kind":"agent","at":"2026-12-29T03:59:01.805+00:00"},{"agent":"researcher","status":"ok","duration_ms":97.8,"kind":"agent","at":"2026-12-29T03:59:02.046+00:00"},{"agent":"writer","status":"ok","duration_ms":91.0,"kind":"agent","at":"2026-12-29T03:59:02.050+00:00"},{"agent":"main-agent","status":"error","duration_ms":60.9,"kind":"agent","error":"Model ''deepseek-chat'' answered HTTP 400: No.","at":"2026-12-29T03:59:02.201+00:00"}],"task_list":[{"name":"round 1","kind":"task","status":"ok","agent":"researcher"},{"name":"round 1","kind":"task","status":"ok","agent":"writer"}]}');
INSERT INTO "traces" VALUES(3,'9748e620-8941-4ae8-a829-9e1cdcbe4138','token:ada','token:ada',1.79851674164625072475e+09,'{"run_id":"9748e620-8941-4ae8-a829-9e1cdcbe4138","strategy":"leader","status":"running","prompt":"Job-waiting","session_id":null,"started_at":"2026-12-29T03:59:01.626+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(4,'0200afb6-b15c-4909-974c-e2d153b4b284','token:ada','token:ada',1.79851674167350506785e+09,'{"run_id":"0200afb6-b15c-4909-974c-e2d153b4b284","strategy":"leader","status":"running","prompt":"Job-leader","session_id":null,"started_at":"2026-12-29T03:59:01.653+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(5,'36bfea38-9a2a-4a18-ada2-19c5588aa263','token:ada','token:ada',1.79851674168301272392e+09,'{"run_id":"36bfea38-9a2a-4a18-ada2-19c5588aa263","strategy":"supervisor","status":"running","prompt":"Job-supervisor","session_id":null,"started_at":"2026-12-29T03:59:01.679+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(6,'3f3deb06-dbdc-4ee8-b112-b6added38f36','token:ada','token:ada',1.79851674170698046682e+09,'{"run_id":"3f3deb06-dbdc-4ee8-b112-b6added38f36","strategy":"broadcast","status":"running","prompt":"Job-broadcast","session_id":null,"started_at":"2026-12-29T03:59:01.690+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(7,'ed811197-2d27-4fbf-ba77-1660055e5ba6','token:ada','token:ada',1.79851674173522734639e+09,'{"run_id":"ed811197-2d27-4fbf-ba77-1660055e5ba6","strategy":"sequential","status":"running","prompt":"Job-sequential","session_id":null,"started_at":"2026-12-29T03:59:01.728+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(8,'fd9fd71f-b3f2-453d-a51a-3330a4fd1929','token:ada','token:ada',1.7985167417550554275e+09,'{"run_id":"fd9fd71f-b3f2-453d-a51a-3330a4fd1929","strategy":"debate","status":"running","prompt":"Job-debate","session_id":null,"started_at":"2026-12-29T03:59:01.747+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(9,'ad21916f-d237-47ef-9e48-6e977a681647','token:ada','token:ada',1.79851674176912021633e+09,'{"run_id":"ad21916f-d237-47ef-9e48-6e977a681647","strategy":"consensus","status":"running","prompt":"Job-consensus","session_id":null,"started_at":"2026-12-29T03:59:01.764+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
INSERT INTO "traces" VALUES(10,'f9918f20-a31d-47f3-a7ff-e5c9652c9663','token:ada','token:ada',1.79851674179042673104e+09,'{"run_id":"f9918f20-a31d-47f3-a7ff-e5c9652c9663","strategy":"relay","status":"running","prompt":"Job-relay","session_id":null,"started_at":"2026-12-29T03:59:01.778+00:00","finished_at":null,"spans":0,"span_errors":0,"tasks":0,"error":null,"durable":true}','{"span_list":[],"task_list":[]}');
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
	ended_at DOUBLE, first_run_id TEXT, run_id TEXT, progress JSON,
	CONSTRAINT pk_turns PRIMARY KEY (seq)
);
INSERT INTO "turns" VALUES(1,'11488d74-88c7-4b79-9bf4-480b521a6ce0-1','token:ada','a66dc5af-110b-47ca-8f9b-23bca3ad8dad','main-agent','leader','succeeded','old-host:16081',1,0,'11488d74-88c7-4b79-9bf4-480b521a6ce0-1',NULL,'{"status":[["researcher","Topic-one"],["writer","Topic-two"]]}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674162825512885e+09,1.79851674162825512885e+09,1.79851674166235232354e+09,'11488d74-88c7-4b79-9bf4-480b521a6ce0-1','11488d74-88c7-4b79-9bf4-480b521a6ce0','{"text":""}');
INSERT INTO "turns" VALUES(2,'f6b9b591-cb73-4b1b-a817-89e01698b200-1','token:ada','ceab7ae7-c3a6-418a-bbd0-43660cf89637','main-agent','leader','succeeded','old-host:16081',1,0,'f6b9b591-cb73-4b1b-a817-89e01698b200-1',NULL,'{"status":[["researcher","Topic-one"],["writer","Topic-two"]]}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674176638627045e+09,1.79851674176638627045e+09,1.79851674179590511324e+09,'f6b9b591-cb73-4b1b-a817-89e01698b200-1','f6b9b591-cb73-4b1b-a817-89e01698b200','{"text":""}');
INSERT INTO "turns" VALUES(3,'11488d74-88c7-4b79-9bf4-480b521a6ce0-2','token:ada','ac975abb-c85b-4c58-905f-2dba690a1cb0','researcher','specialist','succeeded','old-host:16081',1,0,'11488d74-88c7-4b79-9bf4-480b521a6ce0-2',NULL,'{"status":"子智能体researcher完成Topic-one工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674177253365513e+09,1.79851674177253365513e+09,1.79851674180111575128e+09,'11488d74-88c7-4b79-9bf4-480b521a6ce0-2','11488d74-88c7-4b79-9bf4-480b521a6ce0','{"text":"Job-finished said-fd8fc002"}');
INSERT INTO "turns" VALUES(4,'9748e620-8941-4ae8-a829-9e1cdcbe4138-1','token:ada','b40611e8-9de6-4c43-9f25-e2b269515dfb','main-agent','leader','succeeded','old-host:16081',1,0,'9748e620-8941-4ae8-a829-9e1cdcbe4138-1',NULL,'{"status":[["researcher","Topic-one"],["writer","Topic-two"]]}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674177589178089e+09,1.79851674177589178089e+09,1.79851674180822229381e+09,'9748e620-8941-4ae8-a829-9e1cdcbe4138-1','9748e620-8941-4ae8-a829-9e1cdcbe4138','{"text":""}');
INSERT INTO "turns" VALUES(5,'11488d74-88c7-4b79-9bf4-480b521a6ce0-3','token:ada','77879549-cb9d-4fe3-89de-3a0cfb6521c1','writer','specialist','succeeded','old-host:16081',1,0,'11488d74-88c7-4b79-9bf4-480b521a6ce0-3',NULL,'{"status":"子智能体writer完成Topic-two工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674177631258967e+09,1.79851674177631258967e+09,1.79851674180665421481e+09,'11488d74-88c7-4b79-9bf4-480b521a6ce0-3','11488d74-88c7-4b79-9bf4-480b521a6ce0','{"text":"Job-finished said-b08457be"}');
INSERT INTO "turns" VALUES(6,'0200afb6-b15c-4909-974c-e2d153b4b284-1','token:ada','aaa1fd81-6d3a-4209-be17-c2147db782aa','main-agent','leader','succeeded','old-host:16081',1,0,'0200afb6-b15c-4909-974c-e2d153b4b284-1',NULL,'{"status":[["researcher","Topic-one"],["writer","Topic-two"]]}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674185743832592e+09,1.79851674185743832592e+09,1.79851674187318897246e+09,'0200afb6-b15c-4909-974c-e2d153b4b284-1','0200afb6-b15c-4909-974c-e2d153b4b284','{"text":""}');
INSERT INTO "turns" VALUES(7,'f6b9b591-cb73-4b1b-a817-89e01698b200-2','token:ada','1591f8a5-c515-4260-b5ca-85d172ec3887','researcher','specialist','succeeded','old-host:16081',1,0,'f6b9b591-cb73-4b1b-a817-89e01698b200-2',NULL,'{"status":"子智能体researcher完成Topic-one工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674200323843953e+09,1.79851674200323843953e+09,1.79851674204187273985e+09,'f6b9b591-cb73-4b1b-a817-89e01698b200-2','f6b9b591-cb73-4b1b-a817-89e01698b200','{"text":"Job-failed said-fd8fc002"}');
INSERT INTO "turns" VALUES(8,'0200afb6-b15c-4909-974c-e2d153b4b284-2','token:ada','1be97cc8-5c66-4198-9593-3d99a99f1a78','researcher','specialist','succeeded','old-host:16081',1,0,'0200afb6-b15c-4909-974c-e2d153b4b284-2',NULL,'{"status":"子智能体researcher完成Topic-one工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674200363445283e+09,1.79851674200363445283e+09,1.79851674204286479945e+09,'0200afb6-b15c-4909-974c-e2d153b4b284-2','0200afb6-b15c-4909-974c-e2d153b4b284','{"text":"Job-leader said-fd8fc002"}');
INSERT INTO "turns" VALUES(9,'11488d74-88c7-4b79-9bf4-480b521a6ce0-4','token:ada','a66dc5af-110b-47ca-8f9b-23bca3ad8dad','main-agent','leader','succeeded','old-host:16081',1,0,'11488d74-88c7-4b79-9bf4-480b521a6ce0-4',NULL,'{"status":[]}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674200855970379e+09,1.79851674200855970379e+09,1.7985167420504317283e+09,'11488d74-88c7-4b79-9bf4-480b521a6ce0-4','11488d74-88c7-4b79-9bf4-480b521a6ce0','{"text":"Job-finished said-f8900deb"}');
INSERT INTO "turns" VALUES(10,'f6b9b591-cb73-4b1b-a817-89e01698b200-3','token:ada','7c10df4b-f520-4644-8382-50f6a6a821cd','writer','specialist','succeeded','old-host:16081',1,0,'f6b9b591-cb73-4b1b-a817-89e01698b200-3',NULL,'{"status":"子智能体writer完成Topic-two工作"}','{"prompt_tokens":10,"completion_tokens":5,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":"deepseek-chat"}',1.79851674200919032101e+09,1.79851674200919032101e+09,1.7985167420473966598e+09,'f6b9b591-cb73-4b1b-a817-89e01698b200-3','f6b9b591-cb73-4b1b-a817-89e01698b200','{"text":"Job-failed said-b08457be"}');
INSERT INTO "turns" VALUES(11,'0200afb6-b15c-4909-974c-e2d153b4b284-3','token:ada','217177c7-3a23-48c5-b007-b82b18591206','writer','specialist','running','old-host:16081',1,0,'0200afb6-b15c-4909-974c-e2d153b4b284-3','{"task":"Topic-two","thread_ids":["aaa1fd81-6d3a-4209-be17-c2147db782aa"]}',NULL,NULL,1.79851674201388025279e+09,1.79851675034932899474e+09,NULL,'0200afb6-b15c-4909-974c-e2d153b4b284-3','0200afb6-b15c-4909-974c-e2d153b4b284',NULL);
INSERT INTO "turns" VALUES(12,'f6b9b591-cb73-4b1b-a817-89e01698b200-4','token:ada','ceab7ae7-c3a6-418a-bbd0-43660cf89637','main-agent','leader','failed','old-host:16081',1,0,NULL,NULL,'{"error":"upstream error","message":"Model ''deepseek-chat'' answered HTTP 400: No."}','{"prompt_tokens":0,"completion_tokens":0,"cached_tokens":0,"cost":0.0,"estimated":false,"other_tokens":0,"model":""}',1.79851674218138146395e+09,1.79851674218138146395e+09,1.79851674219786620135e+09,NULL,'f6b9b591-cb73-4b1b-a817-89e01698b200',NULL);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1','{"namedArgs":{},"positionalArgs":["11488d74-88c7-4b79-9bf4-480b521a6ce0",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1','{"namedArgs":{},"positionalArgs":["f6b9b591-cb73-4b1b-a817-89e01698b200",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138/1','{"namedArgs":{},"positionalArgs":["9748e620-8941-4ae8-a829-9e1cdcbe4138",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284/1','{"namedArgs":{},"positionalArgs":["0200afb6-b15c-4909-974c-e2d153b4b284",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1','{"namedArgs":{},"positionalArgs":["36bfea38-9a2a-4a18-ada2-19c5588aa263",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6/1','{"namedArgs":{},"positionalArgs":["ed811197-2d27-4fbf-ba77-1660055e5ba6",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36/1','{"namedArgs":{},"positionalArgs":["3f3deb06-dbdc-4ee8-b112-b6added38f36",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929/1','{"namedArgs":{},"positionalArgs":["fd9fd71f-b3f2-453d-a51a-3330a4fd1929",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('ad21916f-d237-47ef-9e48-6e977a681647/1','{"namedArgs":{},"positionalArgs":["ad21916f-d237-47ef-9e48-6e977a681647",1]}',1798516741000);
INSERT INTO "workflow_input" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663/1','{"namedArgs":{},"positionalArgs":["f9918f20-a31d-47f3-a7ff-e5c9652c9663",1]}',1798516741000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138/1','null',NULL,1798516741000);
INSERT INTO "workflow_output" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1','null',NULL,1798516742000);
INSERT INTO "workflow_output" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1','null',NULL,1798516742000);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('11488d74-88c7-4b79-9bf4-480b521a6ce0/1','SUCCESS','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516742000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798516742000,'null',NULL,NULL,0,'muster','7810247a-383c-44a8-ac1c-13af70dd9e72',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('f6b9b591-cb73-4b1b-a817-89e01698b200/1','SUCCESS','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516742000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798516742000,'null',NULL,NULL,0,'muster','ac448139-56a7-4f46-83f8-12c5af1e5135',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('9748e620-8941-4ae8-a829-9e1cdcbe4138/1','SUCCESS','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798516741000,'null',NULL,NULL,0,'muster','28158cf9-660a-4a86-a003-6b048d04f4ee',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('0200afb6-b15c-4909-974c-e2d153b4b284/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'c668f993-6b8b-4b02-aba1-796fedfacc75',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','c668f993-6b8b-4b02-aba1-796fedfacc75',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('36bfea38-9a2a-4a18-ada2-19c5588aa263/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'4000ac23-e709-4621-ab23-a8c4399b1507',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','4000ac23-e709-4621-ab23-a8c4399b1507',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('ed811197-2d27-4fbf-ba77-1660055e5ba6/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'8d2dca33-88b7-4bdb-81fd-fd4e0915095e',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','8d2dca33-88b7-4bdb-81fd-fd4e0915095e',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('3f3deb06-dbdc-4ee8-b112-b6added38f36/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'6800c504-17dd-48a2-8601-b4bdd7de8dc8',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','6800c504-17dd-48a2-8601-b4bdd7de8dc8',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('fd9fd71f-b3f2-453d-a51a-3330a4fd1929/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'f84b086f-7f8b-4079-99c5-126f7751bff0',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','f84b086f-7f8b-4079-99c5-126f7751bff0',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('ad21916f-d237-47ef-9e48-6e977a681647/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'933da08c-71ee-4544-be70-c92abe49befc',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','933da08c-71ee-4544-be70-c92abe49befc',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('f9918f20-a31d-47f3-a7ff-e5c9652c9663/1','PENDING','leg',NULL,NULL,NULL,NULL,NULL,NULL,'aab68360-3c1e-4cc2-99d0-e5d2a81f9882',1798516741000,1798516741000,'1','',NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,'03400fc2-c3a2-4d8d-a536-452324a09c79',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'muster','03400fc2-c3a2-4d8d-a536-452324a09c79',NULL,NULL,NULL,NULL,NULL);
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
CREATE UNIQUE INDEX sessions_once ON sessions (owner, id);
CREATE INDEX memories_by_scope ON memories (scope, seq, chars);
CREATE UNIQUE INDEX registrations_once ON registrations (scope, name);
CREATE UNIQUE INDEX traces_by_id ON traces (id);
CREATE INDEX traces_by_owner ON traces (owner, scope);
CREATE UNIQUE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_owner ON runs (owner, seq);
CREATE INDEX runs_by_status ON runs (status, ended_at);
CREATE UNIQUE INDEX runs_by_key ON runs (owner, idempotency_key);
CREATE INDEX messages_by_quote ON messages (quotes) WHERE quotes IS NOT NULL;
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
COMMIT;
