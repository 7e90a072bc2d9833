BEGIN TRANSACTION;
CREATE TABLE prefixkeep_conversations (
	id TEXT NOT NULL, 
	revision INTEGER NOT NULL, 
	head TEXT NOT NULL, 
	setup TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "prefixkeep_conversations" VALUES('c1',5,'{"model":"claude-fable-5-1","params":{"max_tokens":99},"pending":{"instructions":["Answer in French."],"reminders":[],"context":[],"tool_changes":[]},"effort":null,"behavior":"error","sends_behavior":true,"late_tools":[]}','{"system":"Be brief.","tools":[]}');
CREATE TABLE prefixkeep_records (
	conversation TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (conversation, position), 
	FOREIGN KEY(conversation) REFERENCES prefixkeep_conversations (id)
);
INSERT INTO "prefixkeep_records" VALUES('c1',0,'{"type":"message","message":{"role":"user","content":"One."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('c1',1,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1A3J/3DGooA/LWhjI3AASxAj4YkHA3o9h/bBjbGF1ZGUtZmFibGUtNS0xrGNjNTZjNjJjNzgxYsPEEJjU9M/kUHkpohF9/eADxFvEEEQTb6NVs2eKEUatFvfoZJ7EEH9CQo9CD1ontz+1Zzifnq7EEDcO2sqP9i0JYNlgMmzmNIHEAJCQlMQAAMPDxAj4YkHA3o9h/QABxADCAA==","thinking":"","type":"thinking"},{"text":"Emulated answer 1.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('c1',2,'{"type":"message","message":{"role":"user","content":"Two."},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('c1',3,'{"type":"message","message":{"role":"assistant","content":[{"signature":"prefixkeepEmulatorT1GpUc4WNjPOgSHS1p3AASxAgFOJlgZ/fJ0q9jbGF1ZGUtb3B1cy01LTWsY2M1NmM2MmM3ODFiw8QQmNT0z+RQeSmiEX394APEW8QQRBNvo1WzZ4oRRq0W9+hknsQQx7uybWSn+meF5fs/ghWqmsQQ057GkzUEyAUYzEDOHIJofcQAkJCUxAj4YkHA3o9h/QHDw8QIBTiZYGf3ydIAAcQAwgA=","thinking":"","type":"thinking"},{"text":"Emulated answer 2.","type":"text"}]},"checked":true}');
INSERT INTO "prefixkeep_records" VALUES('c1',4,'{"type":"drop","block":"aa0614b4420229366fc29a12a80a91d3","path":"messages.1.content.0","reason":"model_binding_mismatch"}');
CREATE TABLE prefixkeep_schema (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "prefixkeep_schema" VALUES(1);
COMMIT;
