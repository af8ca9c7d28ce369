PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
    arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
);
INSERT INTO "events" VALUES(1,'a/b','old',NULL,NULL,NULL);
INSERT INTO "events" VALUES(2,'a/b','é','4.5',1700000000.5,'click-1');
INSERT INTO "events" VALUES(3,'a/b','007',NULL,1700000000.5,NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
INSERT INTO "settings" VALUES('pin','{"version": 1, "nonce": "0"}');
CREATE INDEX histories ON events (user, time, arrival, item, action, id);
CREATE UNIQUE INDEX ids ON events (user, id) WHERE id NOTNULL;
COMMIT;
