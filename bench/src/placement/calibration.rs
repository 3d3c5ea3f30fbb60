//! Measures what each kind of rule costs on this build and this machine. That sets the rates of the real runs, and is
//! all that the simulation knows of the engine.

use std::time::Duration;

use anyhow::anyhow;
use citypro_broker::{Envelope, signing};
use citypro_crypto::keys::SigningKey;
use citypro_engine::{Catalog, Engine, Plan, Rows, compile};
use citypro_experiment::workload::{Costs, Kind, Linear, ROUND_SECONDS};
use citypro_model::Contract;
use citypro_model::load::Resources;
use citypro_model::time::{MICROS_PER_SECOND, Watermark};
use citypro_runner::{catalog, cpu_seconds_of};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::city::{self, KINDS};

/// A line is drawn through the costs of messages of these many rows.
const SIZES: [usize; 2] = [40, 800];
const MESSAGES: usize = 15;
/// A worker sleeps between messages, and wakes to cold caches.
const PAUSE: Duration = Duration::from_millis(20);

pub fn measure() -> anyhow::Result<Costs> {
    let mut catalog = Catalog::default();
    for feed in 0..2 {
        catalog::add_contract(&mut catalog, &Contract::parse_feed(&city::contract(feed))?);
    }
    let plans = (0..KINDS).map(|kind| compile(&city::sql(kind, &[0, 1]), &catalog)).collect::<Result<Vec<_>, _>>()?;
    let (small, large) = (cost_of_messages(&plans, SIZES[0])?, cost_of_messages(&plans, SIZES[1])?);
    let mut lines = small.into_iter().zip(large).map(|(small, large)| {
        let per_row = (large + small * -1.0) * ((SIZES[1] - SIZES[0]) as f64).recip();
        Linear { per_message: small + per_row * -(SIZES[0] as f64), per_row }
    });
    let kinds = plans.iter().zip(&mut lines).map(|(plan, cost)| Kind {
        feeds: plan.feeds().len(),
        weight: plan.weight(),
        cost,
    });
    Ok(Costs { kinds: kinds.collect(), reading: lines.next().unwrap_or_default() })
}

/// What one message of a feed costs each rule, and last what it costs to read. The rules take turns on one engine, as
/// they do on a worker.
fn cost_of_messages(plans: &[Plan], rows: usize) -> anyhow::Result<Vec<Resources>> {
    let (mut engine, mut random, key) = (Engine::new(), StdRng::seed_from_u64(0), SigningKey::generate()?);
    for (kind, plan) in plans.iter().enumerate() {
        engine.add_rule(&kind.to_string(), plan.clone(), None)?;
    }
    let (mut spent, mut reading) = (vec![Resources::default(); plans.len()], Resources::default());
    for (number, feed) in (0..MESSAGES).flat_map(|number| [0, 1].map(|feed| (number, city::feed_name(feed)))) {
        let (first_sequence, now) = ((number * rows) as u64, number as i64 * MICROS_PER_SECOND);
        let signed = signing::sign(&key, "", &city::message(first_sequence, rows, now, &mut random)?.encode()?);
        std::thread::sleep(PAUSE);
        let (opened, cpu) =
            cpu_seconds_of(|| signing::open("", &signed).map(|(_, message)| Envelope::decode(&message)));
        let envelope = opened.map_err(|fault| anyhow!("a message is {fault:?}"))??;
        reading = reading + Resources { cpu, memory: 0.0, network: signed.len() as f64 } * (0.5 / MESSAGES as f64);

        let dispatch = &mut |name: &str, work: &mut dyn FnMut()| {
            name.parse().into_iter().for_each(|kind: usize| spent[kind].cpu += cpu_seconds_of(&mut *work).1);
        };
        engine.push_with(
            &feed,
            Rows { edge: city::EDGE, first_sequence, batch: &envelope.rows, timeliness: None },
            dispatch,
        );
        engine.advance_with(&feed, Watermark::at(now), dispatch);
        for (kind, spent) in spent.iter_mut().enumerate().filter(|_| feed == city::feed_name(1)) {
            spent.memory += engine.status(&kind.to_string()).unwrap_or_default().state_bytes as f64;
            spent.cpu += cpu_seconds_of(|| engine.save(&kind.to_string())).1 / ROUND_SECONDS as f64;
        }
    }
    let each =
        spent.into_iter().zip(plans).map(|(spent, plan)| spent * ((MESSAGES * plan.feeds().len()) as f64).recip());
    Ok(each.chain([reading]).collect())
}

pub fn print(costs: &Costs) {
    println!("Measured from the engine    µs a message  µs a row  plan's weight");
    let kinds = costs
        .kinds
        .iter()
        .enumerate()
        .map(|(index, kind)| (city::kind_name(index), kind.cost, kind.weight.to_string()));
    for (name, Linear { per_message, per_row }, weight) in
        kinds.chain([("reading a feed".into(), costs.reading, String::new())])
    {
        println!("{name:26} {:13.0} {:9.1} {weight:>14}", per_message.cpu * 1e6, per_row.cpu * 1e6);
    }
    println!();
}
