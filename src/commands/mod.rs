//! One module for each subcommand.

#[cfg(feature = "city")]
mod acls;
#[cfg(feature = "city")]
mod audit;
#[cfg(feature = "city")]
mod backup;
#[cfg(feature = "city")]
mod cep;
mod check;
#[cfg(feature = "city")]
mod city_file;
#[cfg(feature = "city")]
mod cluster;
mod contract;
#[cfg(feature = "city")]
mod demo;
mod doctor;
mod edge;
mod input;
#[cfg(feature = "city")]
mod query;
mod read;
mod replay;
mod rule_files;
#[cfg(feature = "city")]
mod serve;

use clap::Subcommand;

#[cfg(feature = "city")]
pub use self::edge::open_edge;
pub use self::input::load_contract;
pub use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Run the whole stack on a simulated city
    #[cfg(feature = "city")]
    Demo(demo::Demo),
    /// Run the core, a CEP worker and the city file's edges, in one process
    #[cfg(feature = "city")]
    Up(serve::CoreOptions),
    /// Run the core: the repository, the API and the dashboard
    ///
    /// Unless it is given both Kafka and PostgreSQL, it runs a CEP worker too.
    #[cfg(feature = "city")]
    Core(serve::CoreOptions),
    /// Show what a city file would add, change or delete in a city, and change nothing
    #[cfg(feature = "city")]
    Plan(city_file::PlanCommand),
    /// Apply a city file to a running city, with no restart
    #[cfg(feature = "city")]
    Apply(city_file::Apply),
    /// Write a city's file, with all that has been changed in the dashboard
    #[cfg(feature = "city")]
    Export(city_file::Export),
    /// Run a CEP worker, for the rules that span agencies. Start more to add capacity
    #[cfg(feature = "city")]
    Cep(cep::Cep),
    /// See the CEP workers and their rules, drain a worker, or move a rule
    #[cfg(feature = "city")]
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Run an agency's edge; or enrol it, try its sources, or mend what it read
    Edge(Box<edge::EdgeCommand>),
    /// Ask a running core a question in SQL
    #[cfg(feature = "city")]
    Query(query::Query),
    /// Check the audit log, or print a transparency report
    #[cfg(feature = "city")]
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Check a file against a contract, and print the rows that an edge would accept
    Read(read::Read),
    /// Run rules over files, with no server, and print their results
    Replay(replay::Replay),
    /// Say whether rules are valid, where they would run and what state they keep
    Check(check::Check),
    /// Print the Kafka ACLs that give each tier only what it needs
    #[cfg(feature = "city")]
    Acls(acls::Acls),
    /// Propose a contract from a file, a table, a topic or a URL
    #[command(subcommand)]
    Contract(contract::ContractCommand),
    /// Check the disk, broker, database, storage, clock and certificate that a server would use
    Doctor(doctor::Doctor),
    /// Back up the database, stored rows and data folder, even while they are in use
    #[cfg(feature = "city")]
    Backup(backup::Backup),
    /// Put a backup into an empty data folder and database
    #[cfg(feature = "city")]
    Restore(backup::Restore),
    /// Print a shell's completion script
    Completions {
        /// The shell. For bash, put `source <(citypro completions bash)` in ~/.bashrc
        #[arg(value_name = "SHELL")]
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            #[cfg(feature = "city")]
            Self::Demo(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Up(command) => command.run(true),
            #[cfg(feature = "city")]
            Self::Core(command) => command.run(false),
            #[cfg(feature = "city")]
            Self::Plan(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Apply(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Export(command) => command.run(),

            #[cfg(feature = "city")]
            Self::Cep(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Cluster(command) => command.run(),
            Self::Edge(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Query(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Audit(command) => command.run(),
            Self::Read(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Check(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Acls(command) => command.run(),
            Self::Contract(command) => command.run(),
            Self::Doctor(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Backup(command) => command.run(),
            #[cfg(feature = "city")]
            Self::Restore(command) => command.run(),
            Self::Completions { shell } => {
                // The generator would panic on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::command_line(), "citypro", &mut script);
                std::io::Write::write_all(&mut std::io::stdout(), &script).map_err(input::output_failure)
            }
        }
    }
}

#[cfg(feature = "city")]
pub fn run_default() -> Result<(), Failure> {
    <demo::Demo as clap::Parser>::parse_from(["citypro"]).run()
}

#[cfg(not(feature = "city"))]
pub fn run_default() -> Result<(), Failure> {
    Err(Failure::wrong("this build is only an edge agent, and has no demo; try `citypro edge`"))
}
