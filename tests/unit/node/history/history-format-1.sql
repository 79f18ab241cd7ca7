CREATE TABLE stalls (
    victim TEXT NOT NULL, resource TEXT NOT NULL, owner TEXT NOT NULL,
    is_measured INTEGER NOT NULL, own_limit TEXT NOT NULL,
    stalled_s REAL NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL
);
CREATE INDEX stalls_by_victim ON stalls (victim, end_s);
CREATE TABLE actions (
    at_s REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL,
    what TEXT NOT NULL, reason TEXT NOT NULL, resource TEXT NOT NULL
);
CREATE INDEX actions_by_subject ON actions (subject, at_s);
CREATE TABLE gains (since_s REAL NOT NULL, core_s REAL NOT NULL, byte_s REAL NOT NULL);
PRAGMA user_version = 1;
INSERT INTO stalls VALUES ('a/web', 'cpu', 'a/job', 1, '', 1.0, 100.0, 102.0);
INSERT INTO actions VALUES (101.0, 'cut', 'a/job', 'held', 'why', 'cpu');
INSERT INTO gains VALUES (50.0, 10.0, 20.0);
