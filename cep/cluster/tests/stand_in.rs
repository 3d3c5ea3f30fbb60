//! An engine that speaks the protocol and needs no Java. It has the native engine inside, and knows rules by name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use citypro_engine::portable::{Cell, Row};
use citypro_engine::{Catalog, Engine, Plan, Rows};
use citypro_model::Contract;
use citypro_model::time::Watermark;
use citypro_runner::external::{Connection, Launcher};
use citypro_testing::{envelope, id_and_time_contract};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::task::AbortOnDropHandle;

const SECOND: i64 = 1_000_000;
const SLOTS: u64 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Working,
    /// It ends, and cannot be started.
    Dead,
    Silent,
    /// It says that it is alive, and takes no batch.
    Stuck,
}

#[derive(Clone, Default)]
pub struct StandIn(Arc<Mutex<Inner>>);

#[derive(Default)]
struct Inner {
    mood: Mood,
    plans: HashMap<String, Plan>,
    /// The times, in seconds, of the rows that its latest run has been sent.
    seen: Vec<i64>,
    /// What it says that each run uses.
    cores: f64,
}

pub fn plan(sql: &str) -> Plan {
    let mut catalog = Catalog::default();
    citypro_runner::catalog::add_contract(&mut catalog, &Contract::parse(&id_and_time_contract("calls")).unwrap());
    citypro_engine::compile(sql, &catalog).unwrap()
}

impl StandIn {
    pub fn learn(&self, name: &str, sql: &str) {
        self.0.lock().unwrap().plans.insert(name.into(), plan(sql));
    }

    pub fn feel(&self, mood: Mood) {
        self.0.lock().unwrap().mood = mood;
    }

    pub fn charge(&self, cores: f64) {
        self.0.lock().unwrap().cores = cores;
    }

    pub fn seen(&self) -> Vec<i64> {
        self.0.lock().unwrap().seen.clone()
    }

    async fn serve(self, stream: DuplexStream) {
        let (input, mut output) = tokio::io::split(stream);
        let (mut lines, mut runs) = (BufReader::new(input).lines(), HashMap::new());
        let mut pulse = tokio::time::interval(Duration::from_secs(1));
        let mut replies = vec![json!({ "type": "hello", "protocol": 1, "description": "a stand-in", "slots": SLOTS })];
        loop {
            let mood = self.0.lock().unwrap().mood;
            for reply in replies.into_iter().filter(|_| mood != Mood::Silent) {
                if mood == Mood::Dead || output.write_all(format!("{reply}\n").as_bytes()).await.is_err() {
                    return;
                }
            }
            replies = tokio::select! {
                _ = pulse.tick() => vec![json!({ "type": "alive" })],
                Ok(Some(line)) = lines.next_line() => self.answer(&serde_json::from_str(&line).unwrap(), &mut runs),
            };
        }
    }

    fn answer(&self, request: &Value, runs: &mut HashMap<Value, (Engine, Vec<String>, Instant)>) -> Vec<Value> {
        let (mut inner, run) = (self.0.lock().unwrap(), &request["run"]);
        match request["type"].as_str().unwrap() {
            "check" if request["plan"].to_string().contains("\"pattern\"") => {
                vec![json!({ "type": "failed", "run": run, "cause": "the stand-in has no patterns" })]
            }
            "check" => vec![json!({ "type": "accepted", "run": run })],
            "start" => {
                let (mut engine, name) = (Engine::new(), request["name"].as_str().unwrap());
                engine.add_rule(name, inner.plans[name].clone(), None).unwrap();
                let fields = request["plan"]["feeds"][0]["fields"].as_array().unwrap().iter();
                runs.insert(
                    run.clone(),
                    (engine, fields.map(|field| field["name"].as_str().unwrap().into()).collect(), Instant::now()),
                );
                inner.seen.clear();
                vec![json!({ "type": "started", "run": run })]
            }
            "batch" if inner.mood != Mood::Stuck => {
                let ((engine, fields, started), mut outputs) = (runs.get_mut(run).unwrap(), Vec::new());
                for Row(time, origin, cells) in serde_json::from_value::<Vec<Row>>(request["rows"].clone()).unwrap() {
                    let id = fields.iter().position(|field| field == "id").map(|index| &cells[index]);
                    let id = if let Some(Cell::Int(id)) = id { *id } else { 0 };
                    let [_, edge, sequence, _] = Vec::from_iter(origin.split(' '))[..] else { panic!("{origin}") };
                    let (batch, first_sequence) = (
                        &envelope(edge, 0, &[(id, time / SECOND)], 0).rows,
                        u64::from_str_radix(sequence, 16).unwrap(),
                    );
                    outputs.extend(engine.push("calls", Rows { edge, first_sequence, batch, timeliness: None }));
                    inner.seen.push(time / SECOND);
                }
                outputs.extend(engine.advance("calls", Watermark::at(request["watermark"].as_i64().unwrap())));
                let rows = Vec::from_iter(outputs.iter().flat_map(|output| output.portable_rows()));
                vec![
                    json!({ "type": "taken", "run": run }),
                    json!({ "type": "results", "run": run, "rows": rows }),
                    json!({ "type": "progress", "run": run, "time": request["watermark"] }),
                    json!({ "type": "usage", "run": run, "cpu_seconds": started.elapsed().as_secs_f64() * inner.cores, "memory_bytes": 4096, "faults": 0 }),
                ]
            }
            _ => Vec::new(),
        }
    }
}

impl Launcher for StandIn {
    fn launch(&self) -> anyhow::Result<Connection> {
        let (near, far) = tokio::io::duplex(1 << 20);
        let (serving, (from_engine, to_engine)) =
            (AbortOnDropHandle::new(tokio::spawn(self.clone().serve(far))), tokio::io::split(near));
        let ending = serving.map(|_| "the stand-in has died".to_owned()).boxed();
        Ok(Connection { to_engine: Box::new(to_engine), from_engine: Box::new(from_engine), ending })
    }
}
