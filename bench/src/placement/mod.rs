//! The experiment of Fardbastani and Sharifi: four policies on the same input, whose rates shift between feeds.

mod calibration;
mod city;
mod plot;
mod processes;

use std::path::PathBuf;

use citypro_experiment::score::Score;
use citypro_experiment::simulation::simulate;
use citypro_experiment::workload::{Costs, REAL, Rates, SIMULATED, Scale, Workload};
use citypro_model::api::Policy;
use citypro_model::load::bytes_in_words;
use clap::{Args, ValueEnum, value_parser};

use crate::target::Bound::{AtLeast, AtMost};
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// Run only one half [default: both]
    #[arg(long)]
    only: Option<Setting>,
    /// Each policy runs on the seeds from 1 to this
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..))]
    seeds: u64,
    /// Draw the course of the shifting runs
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Setting {
    /// Worker processes, each held to a CPU budget
    Real,
    /// The same policy code, with costs measured from the engine
    Simulated,
}

impl Setting {
    fn name_and_scale(self) -> (&'static str, &'static Scale) {
        match self {
            Self::Real => ("Real processes", &REAL),
            Self::Simulated => ("Simulation", &SIMULATED),
        }
    }

    /// By policy, and then by seed.
    async fn measure(self, rates: Rates, costs: &Costs, seeds: u64) -> anyhow::Result<Vec<Vec<Score>>> {
        let ((name, scale), mut runs) = (self.name_and_scale(), vec![Vec::new(); Policy::ALL.len()]);
        for seed in 1..=seeds {
            eprintln!("{name}, {rates:?}, seed {seed} of {seeds}");
            let workload = Workload::new(scale, rates, costs, seed);
            let scores = match self {
                Self::Real => {
                    let costs = processes::correct(workload, costs, seed).await?;
                    processes::run(&Workload::new(scale, rates, &costs, seed), &costs, seed).await?
                }
                Self::Simulated => Policy::ALL.map(|policy| simulate(policy, &workload, costs, seed)).into(),
            };
            runs.iter_mut().zip(scores).for_each(|(runs, score)| runs.push(score));
        }
        Ok(runs)
    }
}

pub async fn run(options: Options) -> anyhow::Result<Vec<Target>> {
    let (costs, mut targets, mut courses) = (calibration::measure()?, Vec::new(), Vec::new());
    calibration::print(&costs);
    for setting in
        [Setting::Real, Setting::Simulated].into_iter().filter(|each| options.only.is_none_or(|only| only == *each))
    {
        let (name, scale) = setting.name_and_scale();
        for rates in [Rates::Shifting, Rates::Steady] {
            let runs = setting.measure(rates, &costs, options.seeds).await?;
            let title = format!("{name}, {}", format!("{rates:?} rates").to_lowercase());
            println!(
                "{title}: {} nodes, {} feeds, {} rules; means of {} seeds",
                scale.nodes, scale.feeds, scale.rules, options.seeds
            );
            let means = print_table(&runs);
            targets.extend(judge(&title, rates, scale, &means));
            if rates == Rates::Shifting {
                courses.push((format!("{name}, {} nodes", scale.nodes), means));
            }
        }
    }
    options.plot.map_or(Ok(()), |path| plot::draw(&path, &courses))?;
    Ok(targets)
}

/// Gives each policy's means.
fn print_table(runs: &[Vec<Score>]) -> Vec<Score> {
    println!(
        "policy       CPU needed     events/s  of offered  (worst, best)  imbalance       network    moves  would be lost"
    );
    let means = Vec::from_iter(runs.iter().map(|runs| Score::mean(runs)));
    for ((policy, runs), mean) in Policy::ALL.iter().zip(runs).zip(&means) {
        let kept_up = runs.iter().map(|run| run.throughput / run.offered * 100.0);
        let (worst, best) = (kept_up.clone().fold(f64::INFINITY, f64::min), kept_up.fold(0.0, f64::max));
        let (Score { throughput, imbalance, moves, .. }, network) = (mean, bytes_in_words(mean.network));
        let needed = mean.cpu_needed * 100.0;
        let [done, lost] = [mean.throughput, mean.loss].map(|events| events / mean.offered * 100.0);
        println!(
            "{policy:12} {needed:9.0}% {throughput:12.0} {done:10.1}%  ({worst:5.1}, {best:5.1}) {imbalance:9.3} {network:>11}/s {moves:8.1} {lost:13.2}%"
        );
    }
    println!();
    means
}

/// The best baseline is the one with the most throughput, and every figure is set against that one's.
fn judge(title: &str, rates: Rates, scale: &Scale, means: &[Score]) -> Vec<Target> {
    let (own, baselines): (Vec<_>, Vec<_>) =
        Policy::ALL.iter().zip(means).partition(|(policy, _)| **policy == Policy::Adaptive);
    let best = baselines.into_iter().max_by(|a, b| a.1.throughput.total_cmp(&b.1.throughput));
    let (Some((_, own)), Some((baseline, best))) = (own.first(), best) else { return Vec::new() };
    let against = |what: &str, figure: fn(&Score) -> f64, bound| Target {
        what: format!("{title}: {what}, in times that of {baseline}"),
        figure: figure(own) / figure(best),
        bound,
    };
    match rates {
        Rates::Shifting => vec![
            against("throughput", |score| score.throughput, AtLeast(1.4)),
            against("imbalance", |score| score.imbalance, AtMost(0.5)),
            against("loss", |score| score.loss, AtMost(1.0 / 3.0)),
            against("network", |score| score.network, AtMost(1.2)),
        ],
        Rates::Steady => vec![
            against("throughput", |score| score.throughput, AtLeast(0.99)),
            Target {
                what: format!("{title}: moves for 100 rules"),
                figure: own.moves / scale.rules as f64 * 100.0,
                bound: AtMost(2.0),
            },
        ],
    }
}
