// The operators' tests again, on PostgreSQL and Kafka, with colleagues at different cores.

process.env.CITYPRO_TEST_TWO_CORES = "1";

await import("./operator.test.js");
await import("./conflicts.test.js");
await import("./freshness.test.js");
await import("./trends.test.js");
