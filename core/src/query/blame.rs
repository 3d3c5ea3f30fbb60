//! Whose fault it is that a query has failed.

use datafusion::error::DataFusionError;

use crate::error::Error;
use crate::federation::AgencyFault;
use crate::repository::QUERY_MEMORY_BYTES;

/// Tells a fault of the query's from an agency's, and from the repository's.
pub fn blame(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(fault) = cause.downcast_ref::<AgencyFault>() => fault.to_error(),
        DataFusionError::External(_)
        | DataFusionError::IoError(_)
        | DataFusionError::ObjectStore(_)
        | DataFusionError::ParquetError(_) => error.into(),
        DataFusionError::ResourcesExhausted(_) => {
            Error::invalid(format!("the query needs more than {} MiB of memory; narrow it", QUERY_MEMORY_BYTES >> 20))
        }
        _ => Error::invalid(citypro_sql::cause_of(&error)),
    }
}
