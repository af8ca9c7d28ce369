PRAGMA journal_mode = WAL;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE checkpoints (
        serial INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token TEXT NOT NULL, position INTEGER NOT NULL,
        chunks INTEGER NOT NULL, feed_position INTEGER NOT NULL
    );
CREATE TABLE chunks (token TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (token, number));
CREATE TABLE drafts (token TEXT PRIMARY KEY, touched REAL NOT NULL);
CREATE TABLE erasures (
        position INTEGER PRIMARY KEY, user_key INTEGER NOT NULL UNIQUE, time REAL NOT NULL
    );
CREATE TABLE events (
        arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, item TEXT NOT NULL, action TEXT, time REAL, id TEXT
    , impression TEXT, value REAL);
INSERT INTO "events" VALUES(1,'a/b','é','revenue',1700000001.5,'order-1','s1',59.9);
INSERT INTO "events" VALUES(3,'a/b','007',NULL,1700000002.5,NULL,NULL,NULL);
CREATE TABLE feed (
        position INTEGER PRIMARY KEY AUTOINCREMENT, arrived REAL NOT NULL, user_key INTEGER NOT NULL,
        fact TEXT NOT NULL
    );
INSERT INTO "feed" VALUES(1,1.79870256948372459412e+09,501563303439714256,'[0,1700000000.5,["\u00e9","007"],{"device":"phone","":7227992787711941462}]');
INSERT INTO "feed" VALUES(2,1.79870256948544144631e+09,501563303439714256,'[1,1700000000.5,["\u00e9","revenue",59.9,"12cc8007460d811e"],{"device":"phone","":7227992787711941462}]');
INSERT INTO "feed" VALUES(3,1.79870256948544144631e+09,501563303439714256,'[1,1700000000.5,["007","like"],{"device":"phone","":7227992787711941462}]');
INSERT INTO "feed" VALUES(4,1.79870256948544144631e+09,4120530230946784859,'[1,1700000002.5,["007",null],null]');
INSERT INTO "feed" VALUES(5,1.79870256948699879647e+09,501563303439714256,'[3,1798702569.4869988,["007","like"],1700000000.5]');
INSERT INTO "feed" VALUES(6,1.79870256948888373373e+09,501563303439714256,'[4,1798702569.4888837,[4120530230946784859],{}]');
CREATE TABLE impressions (
        arrival INTEGER PRIMARY KEY, id TEXT NOT NULL, user TEXT NOT NULL, items TEXT NOT NULL,
        context TEXT NOT NULL, time REAL NOT NULL, model_version INTEGER, arrived REAL NOT NULL DEFAULT 1798702569.4795804, details TEXT, UNIQUE (user, id)
    );
INSERT INTO "impressions" VALUES(1,'s1','a/b','["\u00e9","007"]','{"device":"phone","":7227992787711941462}',1700000000.5,3,1.79870256948372459412e+09,'["red tent",{"bm25":[7.5,null]}]');
CREATE TABLE items (revision INTEGER PRIMARY KEY, item TEXT NOT NULL UNIQUE, record TEXT, learned TEXT);
CREATE TABLE labels (
        user TEXT, impression TEXT, label TEXT, waiting_since REAL, PRIMARY KEY (user, impression, label)
    ) WITHOUT ROWID;
INSERT INTO "labels" VALUES('a/b','s1','["\u00e9","revenue",59.9,"12cc8007460d811e"]',NULL);
CREATE TABLE merges (target TEXT, source TEXT, PRIMARY KEY (target, source)) WITHOUT ROWID;
INSERT INTO "merges" VALUES('a/b','anon');
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE spans (span INTEGER PRIMARY KEY, newest REAL NOT NULL);
INSERT INTO "spans" VALUES(0,1.79870256948888373373e+09);
CREATE TABLE users (user TEXT PRIMARY KEY, attributes TEXT, revision INTEGER DEFAULT 1) WITHOUT ROWID;
INSERT INTO "users" VALUES('a/b','{"plan":"pro"}',6291909965116712463);
CREATE UNIQUE INDEX ids ON events (user, id) WHERE id NOTNULL;
CREATE INDEX impression_times ON impressions (time);
CREATE INDEX waiting_labels ON labels (waiting_since) WHERE waiting_since NOTNULL;
CREATE INDEX feed_users ON feed (user_key);
CREATE INDEX erasure_times ON erasures (time);
CREATE INDEX plain_events ON events (impression) WHERE impression ISNULL;
CREATE INDEX span_times ON spans (newest)
    ;
CREATE INDEX histories ON events (user, time, arrival, item, action, id, impression, value);
CREATE INDEX recent_shows ON impressions (user, time);
CREATE INDEX merge_sources ON merges (source)
    ;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('feed',6);
COMMIT;
