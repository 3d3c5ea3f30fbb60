-- The files that an edge last said it had read for a feed.
CREATE TABLE feed_loads (
    feed  TEXT NOT NULL,
    edge  TEXT NOT NULL,
    loads TEXT NOT NULL,
    PRIMARY KEY (feed, edge),
    FOREIGN KEY (feed, edge) REFERENCES feed_edges (feed, edge) ON DELETE CASCADE ON UPDATE CASCADE
);

-- Withdrawals, reloads and resends. An edge is given each until it reports an outcome.
CREATE TABLE load_orders (
    id          TEXT PRIMARY KEY,
    feed        TEXT NOT NULL,
    edge        TEXT NOT NULL,
    action      TEXT NOT NULL,
    load_number BIGINT,
    file        TEXT,
    ordered_by  TEXT NOT NULL,
    ordered_at  BIGINT NOT NULL,
    outcome     TEXT,
    FOREIGN KEY (feed, edge) REFERENCES feed_edges (feed, edge) ON DELETE CASCADE ON UPDATE CASCADE
);

CREATE INDEX load_orders_by_feed ON load_orders (feed, edge);
