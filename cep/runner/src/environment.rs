//! What rules are run with, on the native engine or another.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use citypro_broker::{Publisher, Subscriber};

use crate::checkpoint_store::Checkpoints;
use crate::settings::Settings;
use crate::status::SharedStatus;

pub struct Environment {
    pub input: Arc<dyn Subscriber>,
    pub output: Arc<dyn Publisher>,
    pub checkpoints: Arc<dyn Checkpoints>,
    pub settings: Settings,
    status: Mutex<SharedStatus>,
}

impl Environment {
    pub fn new(input: Arc<dyn Subscriber>, output: Arc<dyn Publisher>, checkpoints: Arc<dyn Checkpoints>) -> Self {
        Self { input, output, checkpoints, settings: Settings::default(), status: Mutex::default() }
    }

    pub fn status(&self) -> MutexGuard<'_, SharedStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
