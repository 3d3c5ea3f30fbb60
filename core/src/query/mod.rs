//! Analysts' SQL. It can read what is granted to its asker, and nothing else.

mod answer;
mod answering;
mod blame;
mod catalog;
mod coverage;
pub mod dependents;
pub mod export;
mod inquiry;
mod outline;
pub mod saved;
mod saving;
mod service;
mod sql;
mod tables;
mod trial;

pub use self::answer::{Answer, AnswerLimit};
pub use self::blame::blame;
pub use self::catalog::{list_by_present_name, list_tables};
pub use self::coverage::coverage;
pub use self::export::{ExportFile, reply_of, type_name};
pub use self::inquiry::Inquiry;
pub use self::outline::outline;
pub use self::saving::{delete, delete_within, save, save_within};
pub use self::service::Queries;
pub use self::sql::Sql;
pub use self::trial::try_rule;
