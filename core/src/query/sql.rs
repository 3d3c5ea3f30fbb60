//! A query as it was asked.

use citypro_sql::Arguments;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;

use crate::error::Result;

#[derive(Clone)]
pub struct Sql {
    pub text: String,
    /// If the text is in another dialect, and has been parsed.
    pub parsed: Option<Statement>,
    pub arguments: Arguments,
}

impl Sql {
    pub fn text(text: String) -> Self {
        Self { text, parsed: None, arguments: Arguments::new() }
    }

    pub fn statement(&self, state: &SessionState) -> Result<Statement, DataFusionError> {
        match self.parsed.clone() {
            Some(statement) => citypro_sql::accept_query(statement, &self.arguments),
            None => citypro_sql::parse_query(state, &self.text, &self.arguments),
        }
    }

    pub fn for_the_log(&self) -> String {
        let arguments = self.arguments.iter().map(|(name, value)| format!("\n-- ${name} = {value}"));
        std::iter::once(self.text.clone()).chain(arguments).collect()
    }
}
