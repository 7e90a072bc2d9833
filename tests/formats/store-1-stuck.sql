BEGIN TRANSACTION;
CREATE TABLE prefixkeep_conversations (
	id TEXT NOT NULL, 
	revision INTEGER NOT NULL, 
	head TEXT NOT NULL, 
	setup TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "prefixkeep_conversations" VALUES('only-thinking',3,'{"model":"claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('text-then-thinking',3,'{"model":"claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('declined',3,'{"model":"claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":["Use French."],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('declined-midway',3,'{"model":"claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('all-deferred',2,'{"model":"us.anthropic.claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[{"type":"tool_addition","tool":{"type":"tool_reference","name":"hotels"}}]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[{"name":"hotels","description":"The hotels tool.","input_schema":{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]},"cache_control":{"type":"ephemeral"},"defer_loading":true}]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('effort',3,'{"model":"us.anthropic.claude-sonnet-5-5","params":{"max_tokens":99},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[]},"effort":"low","behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
INSERT INTO "prefixkeep_conversations" VALUES('thinking-type',2,'{"model":"claude-fable-5-1","params":{"max_tokens":99,"thinking":{"type":"disabled"}},"pending":{"instructions":[],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":null,"tools":[]}');
CREATE TABLE prefixkeep_records (
	conversation TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (conversation, position), 
	FOREIGN KEY(conversation) REFERENCES prefixkeep_conversations (id)
);
INSERT INTO "prefixkeep_records" VALUES('only-thinking',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('only-thinking',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT18+3953jTvXQZzwS53AASxAj4YkHA3o9h/bBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAj4YkHA3o9h/QABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 1.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('only-thinking',2,'{"type":"message","message":{"role":"user","content":"Two."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('only-thinking',3,'{"type":"message","message":{"role":"system","content":[{"type":"text","text":"Use French."}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('only-thinking',4,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT19P1sbgTGyqpB0y+R3AASxAh8RMRCyzJjILBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEJ8YOgFxJ9Y8pgv7+nxYOizEEHv0k/4SFalT3G6LBu3cymTEAJCQlMQI+GJBwN6PYf0Bw8PECHxExELLMmMgAAHEAMIA","thinking":"","type":"thinking"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('text-then-thinking',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('text-then-thinking',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1zRWSR6SgpLOFiMZy3AASxAj8bDaHYbFfxrBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAj8bDaHYbFfxgABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 3.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('text-then-thinking',2,'{"type":"message","message":{"role":"user","content":"Two."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('text-then-thinking',3,'{"type":"message","message":{"role":"system","content":[{"type":"text","text":"Use French."}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('text-then-thinking',4,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1Dmshn6NR0Q+SyxuN3AASxAircjtkZtDR97BjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH4Siz0omcoDAiPvF+y1IkTEEA5iDcv2VElrtX1xMhxEeCHEAJCQlMQI/Gw2h2GxX8YBw8PECKtyO2Rm0NH3AAHEAMIA","thinking":"","type":"thinking"},{"text":"So","type":"text"},{"signature":"prefixkeepEmulatorT1bfIWDv0tUiamHoYH3AASxAi8hVH8LbmUybBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EELLJkmWE3nd36plc/Hi4eurEEJ2cfXiOXeMIhxr6IfTMaCDEAJCQlMQIq3I7ZGbQ0fcCw8PECLyFUfwtuZTJAAHEAMIA","thinking":"","type":"thinking"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1+W5Rw3c8XhiKKFQo3AASxAgGfNCJCyvYRrBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAgGfNCJCyvYRgABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 5.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined',2,'{"type":"message","message":{"role":"user","content":"FORBIDDEN"},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined-midway',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined-midway',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1j7aQPQdn6XpV6M8L3AASxAioLyAioPhqAbBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAioLyAioPhqAQABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 7.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined-midway',2,'{"type":"message","message":{"role":"user","content":"FORBIDDEN"},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined-midway',3,'{"type":"message","message":{"role":"system","content":[{"type":"text","text":"Use French."}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('declined-midway',4,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1MFNDeWqYPE3/+nFb3AASxAglCeoyQZIfarBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEGZMBwWJ21FYYsrfU8BpftbEEBjz1+4lZhpCn82w3Nh+O6nEAJCQlMQIqC8gIqD4agEBw8PECCUJ6jJBkh9qAAHEAMIA","thinking":"","type":"thinking"},{"text":"Well","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('all-deferred',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('all-deferred',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1dSYYg5SWbgmtUVGo3AASxAgQKTItT6VeJ7BjbGF1ZGUtZmFibGUtNS0xrDE2MTkwMjU1MmFhOMPEEE9TzaGMK6oMA1S7X5o+y+XEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAgQKTItT6VeJwABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 9.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('effort',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('effort',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1LyecvEHzA2rDQFa93AASxAifyQILSnX7v7FjbGF1ZGUtc29ubmV0LTUtNawxNjE5MDI1NTJhYTjDxBBPU82hjCuqDANUu1+aPsvlxBBEE2+jVbNnihFGrRb36GSexBB/QkKPQg9aJ7c/tWc4n56uxBA3DtrKj/YtCWDZYDJs5jSBxACQkJTEAADDw8QIn8kCC0p1+78AAcQAwgA=","thinking":"","type":"thinking"},{"text":"Emulated answer 10.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('effort',2,'{"type":"message","message":{"role":"user","content":"Two."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('effort',3,'{"type":"message","message":{"role":"system","content":[],"output_config":{"effort":"low"}},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('effort',4,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1xECk/4PAgdfzs4/M3AASxAhqxm4xkRt8h7FjbGF1ZGUtc29ubmV0LTUtNawxNjE5MDI1NTJhYTjDxBBPU82hjCuqDANUu1+aPsvlxBBEE2+jVbNnihFGrRb36GSexBD4AP76zgn2REu7RUxp+TzGxBAWYPv2b00Xn439NPTF5AwbxACQkJTECJ/JAgtKdfu/AcPDxAhqxm4xkRt8hwABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 11.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('thinking-type',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('thinking-type',1,'{"type":"message","message":{"role":"assistant","content":[{"text":"Emulated answer 12.","type":"text"}]},"checked":false}');
CREATE TABLE prefixkeep_schema (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "prefixkeep_schema" VALUES(1);
COMMIT;
