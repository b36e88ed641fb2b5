SELECT pg_advisory_xact_lock(1); -- instances may start together

CREATE TABLE IF NOT EXISTS accounts (
    id           text PRIMARY KEY,
    token_sha256 bytea NOT NULL UNIQUE,
    cents        bigint NOT NULL CHECK (cents >= 0),
    fence        bigint NOT NULL DEFAULT 0 -- of the last lock holder that wrote
);

CREATE TABLE IF NOT EXISTS ledger (
    id        bigserial PRIMARY KEY,
    key       text NOT NULL UNIQUE, -- this is what still holds when Redis forgets
    sender    text NOT NULL,
    recipient text NOT NULL,
    cents     bigint NOT NULL,
    paid      boolean NOT NULL DEFAULT false -- a decline has an entry too, so it stays one
);
