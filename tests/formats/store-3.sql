PRAGMA journal_mode = WAL;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE checkpoints (
        serial INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token TEXT NOT NULL, position INTEGER NOT NULL,
        chunks INTEGER NOT NULL, feed_position INTEGER NOT NULL
    );
INSERT INTO "checkpoints" VALUES(1,'version-3','9484b7c4d2c7440b9486b2ea384c004b',5,1,5);
CREATE TABLE chunks (token TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (token, number));
INSERT INTO "chunks" VALUES('9484b7c4d2c7440b9486b2ea384c004b',0,X'636F756E7473');
CREATE TABLE drafts (token TEXT PRIMARY KEY, touched REAL NOT NULL);
CREATE TABLE erasures (
        position INTEGER PRIMARY KEY, user_key INTEGER NOT NULL UNIQUE, time REAL NOT NULL
    );
INSERT INTO "erasures" VALUES(5,2164484109998228163,1700000200.5);
CREATE TABLE events (
        arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
    , impression TEXT);
INSERT INTO "events" VALUES(1,'a/b','é','like',1700000001.5,'click-1','s1');
CREATE TABLE feed (
        position INTEGER PRIMARY KEY AUTOINCREMENT, arrived REAL NOT NULL, user_key INTEGER NOT NULL,
        fact TEXT NOT NULL
    );
INSERT INTO "feed" VALUES(2,1700000200.5,501563303439714256,'[0,1700000000.5,["\u00e9","007"],{"device":"phone"}]');
INSERT INTO "feed" VALUES(3,1700000200.5,0,'[0,1700000000.5,["007"],{}]');
INSERT INTO "feed" VALUES(4,1700000200.5,501563303439714256,'[1,1700000000.5,["\u00e9","like"],{"device":"phone"}]');
INSERT INTO "feed" VALUES(5,1700000200.5,0,'[2,1700000200.5,2164484109998228163,{}]');
CREATE TABLE impressions (
        arrival INTEGER PRIMARY KEY, id TEXT NOT NULL, user TEXT NOT NULL, items TEXT NOT NULL,
        context TEXT NOT NULL, time REAL NOT NULL, model_version INTEGER, arrived REAL NOT NULL DEFAULT 1700000100.5, UNIQUE (user, id)
    );
INSERT INTO "impressions" VALUES(2,'s1','a/b','["\u00e9","007"]','{"device":"phone"}',1700000000.5,3,1700000200.5);
CREATE TABLE items (revision INTEGER PRIMARY KEY, item TEXT NOT NULL UNIQUE, record TEXT, learned TEXT);
INSERT INTO "items" VALUES(1,'é','{"name":"Tent"}',NULL);
CREATE TABLE labels (
        user TEXT, impression TEXT, label TEXT, waiting_since REAL, PRIMARY KEY (user, impression, label)
    ) WITHOUT ROWID;
INSERT INTO "labels" VALUES('a/b','s1','["\u00e9","like"]',NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
INSERT INTO "settings" VALUES('expired_until','1699999950.5');
INSERT INTO "settings" VALUES('keep_seconds','7776000.0');
INSERT INTO "settings" VALUES('pin:default@c377796f','{"version": 1, "shares": {}, "after": null, "nonce": "c377796f4d4e41d4b80a1d4ccb71dbce", "folder": ["1-82c159e089567cc4"]}');
CREATE TABLE spans (span INTEGER PRIMARY KEY, newest REAL NOT NULL);
INSERT INTO "spans" VALUES(0,1700000200.5);
CREATE UNIQUE INDEX ids ON events (user, id) WHERE id NOTNULL;
CREATE INDEX histories ON events (user, time, arrival, item, action, id, impression);
CREATE INDEX impression_times ON impressions (time);
CREATE INDEX waiting_labels ON labels (waiting_since) WHERE waiting_since NOTNULL;
CREATE INDEX feed_users ON feed (user_key);
CREATE INDEX erasure_times ON erasures (time);
CREATE INDEX plain_events ON events (impression) WHERE impression ISNULL;
CREATE INDEX span_times ON spans (newest)
    ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('feed',5);
COMMIT;
