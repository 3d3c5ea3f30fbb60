//! The platform's own alerts. Whatever is wrong raises one alert when it begins, and resolves it when it ends.

mod damaged_files;
mod missing_fields;
mod rounds;
mod rules;
mod settling;

pub use self::rounds::keep_watch;
