//! The CEP cluster, as people see and steer it. The core only reads and writes its tables; the workers do the rest.

mod orders;
mod status;

pub use self::orders::ClusterOrder;
pub use self::status::cluster_status;
